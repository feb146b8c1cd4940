name: muon
_target_: steadfit.networks.muon.Muon
lr: 0.1
momentum: 0.6
adam_lr: 0.01
