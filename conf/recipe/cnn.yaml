# @package _global_
# A small convolutional network for images, trained from scratch.
defaults:
  - override /model: cnn
  - override /schedule: one_cycle

model: {batch_norm: true, dropout: 0.25}
optimizer: {lr: 0.003}
epochs: 15
min_steps: 200
