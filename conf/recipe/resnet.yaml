# @package _global_
# A residual network for small images, trained from scratch. With `model: {blocks: 3}` it is ResNet-20.
defaults:
  - override /model: resnet
  - override /schedule: one_cycle

optimizer: {lr: 0.01, weight_decay: 0.05}
augment: {shift: 0.075} # of the side, as in cnn
epochs: 15
min_steps: 200
for_numbers: {augment: {shift: 0}}
