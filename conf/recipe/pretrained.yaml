# @package _global_
# Fine-tunes a network that has already learnt from ImageNet. The first choice for photos.
defaults:
  - override /model: pretrained
  - override /schedule: one_cycle

scaling: unit
optimizer: {lr: 0.002}
epochs: 5
min_steps: 80
