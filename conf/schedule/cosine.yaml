name: cosine
_target_: steadfit.networks.schedules.cosine
warmup: 0.05
