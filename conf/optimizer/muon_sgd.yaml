name: muon_sgd
_target_: steadfit.networks.muon.MuonSgd
lr: 0.1
momentum: 0.6
bias_lr: 0.05
linear_lr: 0.02
sgd_momentum: 0.85
decay: 0.0
