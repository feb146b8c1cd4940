name: muon
_target_: steadfit.models.muon.Muon
lr: 0.1
momentum: 0.6
adam_lr: 0.01
