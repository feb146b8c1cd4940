# @package _global_
# The most accuracy for the least time, on small images.
defaults:
  - override /model: cnn
  - override /schedule: one_cycle

model: {channels: [16, 32], kernel_size: [5, 3], batch_norm: true, init: {weights: torch}}
optimizer: {lr: 0.01}
loss: {label_smoothing: 0.1}
batch_size: 128
epochs: 2
