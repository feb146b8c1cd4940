name: constant
_target_: steadfit.networks.schedules.constant
