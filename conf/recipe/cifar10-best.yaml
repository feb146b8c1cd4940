# @package _global_
# cifar10-fast, twice as wide and trained for longer. 1,972,778 parameters.
# Expect about 93% on CIFAR-10, with test-time mirroring.
defaults:
  - cifar10-fast

model: {channels: [64, 64, 256, 256, 256, 256]}
optimizer: {lr: 0.085}
epochs: 10
