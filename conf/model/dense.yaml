name: dense
_target_: steadfit.networks.dense.Dense
hidden: [256, 128]
activation: relu
dropout: 0.0
batch_norm: false
init: {weights: glorot_uniform, std: 0.1, bias: 0.0}
soft_clip: 0
embedding: 0
members: 1
