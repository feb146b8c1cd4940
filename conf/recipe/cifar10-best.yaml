# @package _global_
# cifar10-fast, twice as wide and trained for longer.
defaults:
  - cifar10-fast

model: {channels: [64, 64, 256, 256, 256, 256]}
optimizer: {lr: 0.085}
epochs: 10
