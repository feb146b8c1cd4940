# @package _global_
# The most accuracy for the least time, on small images. The budget is in steps, so a small dataset gets as
# much training as a large one. On MNIST it is two epochs. Expect 99.4–99.5% there.
defaults:
  - override /model: cnn
  - override /schedule: one_cycle

model: {channels: [16, 48], kernel_size: [5, 3], padding: [valid, same], batch_norm: true, init: {weights: torch}}
optimizer: {lr: 0.01}
loss: {label_smoothing: 0.1}
augment: {shift: 1}
batch_size: 128
steps: 860
validate_every: 215
