name: one_cycle
_target_: steadfit.train.schedules.one_cycle
warmup: 0.2
