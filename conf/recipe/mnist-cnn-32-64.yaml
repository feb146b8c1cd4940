# @package _global_
# Two padded 5×5 convolutions with pooling, then a dense layer of 1,024. 3,274,634 parameters.
# Expect 96–98.5% on MNIST, and over 99% with `steps: 20000`.
defaults:
  - base/textbook
  - override /model: cnn
  - override /optimizer: adam

model:
  channels: [32, 64]
  kernel_size: 5
  padding: same
  hidden: [1024]
  dropout: 0.5
  init: {weights: truncated_normal, std: 0.1, bias: 0.1}
optimizer: {lr: 0.0001}
batch_size: 100
steps: 1000
validate_every: 250
