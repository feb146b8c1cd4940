# @package _global_
# Softmax regression, 784-10, from zero weights. 7,850 parameters.
# Expect 90.7–92.7% on MNIST.
defaults:
  - base/textbook
  - override /optimizer: sgd

model:
  hidden: []
  init: {weights: zeros, bias: 0.1}
optimizer: {lr: 0.5}
batch_size: 100
steps: 1000
validate_every: 100
