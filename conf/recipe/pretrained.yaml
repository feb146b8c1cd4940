# @package _global_
# Fine-tunes a published backbone, starting from its probe. The learning rate is relative to each layer's weights.
defaults:
  - override /model: pretrained
  - override /schedule: one_cycle

scaling: unit
optimizer: {lr: 0.002}
epochs: 5
min_steps: 80
