# @package _global_
# Softmax regression, 784-10, from large random weights. 7,850 parameters.
# Expect 86–89% on MNIST, and 90.5–92.5% with `steps: 10000`.
defaults:
  - base/textbook
  - override /optimizer: sgd

model:
  hidden: []
  init: {weights: normal, std: 1.0, bias: 0.1}
optimizer: {lr: 0.5}
batch_size: 100
steps: 1000
validate_every: 100
