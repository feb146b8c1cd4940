# @package _global_
# Five convolutions, trained with Muon on shifted digits. 203,690 parameters.
# Expect 99.6–99.7% on MNIST.
defaults:
  - override /model: cnn
  - override /optimizer: muon
  - override /schedule: one_cycle

model:
  channels: [32, 64, 64, 96, 96]
  kernel_size: [5, 3, 3, 3, 3]
  pool: [2, 2, 1, 2, 1]
  hidden: []
  activation: gelu
  batch_norm: true
  init: {weights: torch}
optimizer: {lr: 0.05, adam_lr: 0.005}
schedule: {warmup: 0.05}
loss: {label_smoothing: 0.1}
augment: {shift: 2}
batch_size: 256
epochs: 6
keep_epoch: last
