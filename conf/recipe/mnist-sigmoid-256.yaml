# @package _global_
# 784-256-256-10 with sigmoids. 269,322 parameters.
# Expect 90.8–92.8% on MNIST.
defaults:
  - base/textbook
  - override /optimizer: sgd

model: {hidden: [256, 256], activation: sigmoid}
optimizer: {lr: 0.01}
batch_size: 100
epochs: 60
