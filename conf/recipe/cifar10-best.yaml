# @package _global_
# cifar10-fast, twice as wide and trained for longer. 1,972,768 parameters.
# Expect about 94% on CIFAR-10, with test-time mirroring and shifts.
defaults:
  - cifar10-fast

model: {channels: [64, 64, 256, 256, 256, 256]}
optimizer: {lr: 0.24, bias_lr: 53.0, linear_lr: 0.01, decay: 0.002}
test_shifts: true
batch_size: 1000
epochs: 14
