name: constant
_target_: steadfit.train.schedules.constant
