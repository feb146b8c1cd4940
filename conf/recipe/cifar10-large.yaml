# @package _global_
# cifar10-best, wider again and trained for longer. 4,606,496 parameters.
# Expect about 94.5% on CIFAR-10, with test-time mirroring and shifts.
defaults:
  - cifar10-best

model: {channels: [128, 128, 384, 384, 384, 384]}
optimizer: {lr: 0.17, linear_lr: 0.0045}
augment: {shift: 4}
epochs: 22
