name: one_cycle
_target_: steadfit.networks.schedules.one_cycle
warmup: 0.2
