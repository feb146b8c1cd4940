# @package _global_
# Two 5×5 convolutions with pooling, then two dense layers of 1,000. 1,672,570 parameters.
# Expect 99.2% or more on MNIST.
defaults:
  - base/textbook
  - override /model: cnn
  - override /optimizer: adadelta

model: {channels: [20, 40], kernel_size: 5, padding: valid, hidden: [1000, 1000], dropout: 0.5}
optimizer: {lr: 1.0, rho: 0.95, eps: 1.0e-8}
batch_size: 128
epochs: 30
