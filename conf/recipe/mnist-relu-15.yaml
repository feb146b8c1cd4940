# @package _global_
# 784-15-10 with ReLU: a tiny network, trained for long. 11,935 parameters.
# Expect 94% or more on MNIST.
defaults:
  - base/textbook
  - override /optimizer: sgd

model: {hidden: [15], activation: relu}
optimizer: {lr: 0.01}
batch_size: 128
epochs: 500
