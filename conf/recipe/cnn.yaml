# @package _global_
# A small convolutional network for images, trained from scratch.
defaults:
  - override /model: cnn
  - override /schedule: one_cycle

model: {batch_norm: true, dropout: 0.25}
optimizer: {lr: 0.008, weight_decay: 0.1}
augment: {shift: 0.075} # of the side: 2 pixels of 28 or 32, and none below 14
epochs: 15
min_steps: 200
for_numbers: {augment: {shift: 0}} # a number may be a position
