name: cosine
_target_: steadfit.train.schedules.cosine
warmup: 0.05
