# @package _global_
# 784-128-10 with ReLU, on pixels left at 0–255. 101,770 parameters.
# Expect 93–96% on MNIST, and 97% or more with `scaling: unit`.
defaults:
  - base/textbook
  - override /optimizer: adam

model: {hidden: [128], activation: relu}
scaling: none
optimizer: {lr: 0.001, eps: 1.0e-7}
batch_size: 32
epochs: 6
