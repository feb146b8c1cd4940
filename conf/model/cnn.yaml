name: cnn
_target_: steadfit.networks.cnn.Cnn
whiten: false
channels: [32, 64]
kernel_size: 3
padding: same
pool: 2
pool_type: max
conv_dropout: 0.0
global_pool: false
hidden: [128]
activation: relu
dropout: 0.0
batch_norm: false
batch_norm_scale: true
batch_norm_momentum: 0.1
small_output: false
init: {weights: glorot_uniform, std: 0.1, bias: 0.0}
