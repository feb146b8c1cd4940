# @package _global_
# Whitening and six convolutions, trained with Muon. The ideas are those of Keller Jordan's cifar10-airbench.
# Expect about 90.5% on CIFAR-10, with test-time mirroring.
defaults:
  - override /model: cnn
  - override /optimizer: muon_sgd
  - override /schedule: one_cycle

model:
  whiten: true
  channels: [32, 32, 128, 128, 128, 128]
  pool: [2, 1, 2, 1, 2, 1]
  global_pool: true
  hidden: []
  activation: gelu
  batch_norm: true
  batch_norm_scale: false
  batch_norm_momentum: 0.4
  small_output: true
  init: {weights: dirac}
# The small last layer passes little gradient back, so the biases need a high rate. With another batch size, keep
# bias_lr at 0.053 and decay at 2e-6 times that size, and linear_lr at 0.67 times it, over the last width squared.
optimizer: {lr: 0.12, bias_lr: 26.5, linear_lr: 0.02, decay: 0.001}
schedule: {warmup: 0.0}
loss: {label_smoothing: 0.2}
augment: {shift: 2, flip: true}
test_mirror: true
batch_size: 500
epochs: 5
keep_epoch: last
