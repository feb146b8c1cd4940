# @package _global_
# Whitening and six convolutions, trained with Muon. The ideas are those of Keller Jordan's cifar10-airbench.
# Expect about 90% on CIFAR-10, with test-time mirroring.
defaults:
  - override /model: cnn
  - override /optimizer: muon
  - override /schedule: one_cycle

model:
  whiten: true
  channels: [32, 32, 128, 128, 128, 128]
  pool: [2, 1, 2, 1, 2, 1]
  global_pool: true
  hidden: []
  activation: gelu
  batch_norm: true
  init: {weights: torch}
optimizer: {lr: 0.12, adam_lr: 0.01}
schedule: {warmup: 0.0}
loss: {label_smoothing: 0.2}
augment: {shift: 2, flip: true}
test_mirror: true
batch_size: 256
epochs: 5
keep_epoch: last
