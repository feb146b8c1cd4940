# @package _global_
# The most accuracy for the least time, on small images. The budget is in steps, so a small dataset gets as
# much training as a large one. On MNIST it is 1.4 epochs. Expect 99.4–99.5% there.
defaults:
  - override /model: cnn
  - override /schedule: one_cycle

model:
  channels: [16, 64]
  kernel_size: [5, 3]
  pool: [3, 2]
  activation: gelu
  batch_norm: true
  init: {weights: torch}
optimizer: {lr: 0.02, betas: [0.8, 0.95]}
loss: {label_smoothing: 0.1}
augment: {shift: 1}
batch_size: 128
steps: 600
validate_every: 200
