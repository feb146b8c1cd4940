# @package _global_
# 784-100-100-10 with sigmoids. 89,610 parameters.
# Expect 85.9–88.9% on MNIST, and 89.7–91.7% with `epochs: 40`.
defaults:
  - base/textbook
  - override /optimizer: sgd

model: {hidden: [100, 100], activation: sigmoid}
optimizer: {lr: 0.01}
batch_size: 100
epochs: 20
