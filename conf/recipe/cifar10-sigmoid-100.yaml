# @package _global_
# 3072-100-100-10 with sigmoids. 318,410 parameters.
# Expect 39–43% on CIFAR-10.
defaults:
  - base/textbook
  - override /optimizer: sgd

model: {hidden: [100, 100], activation: sigmoid}
optimizer: {lr: 0.01}
batch_size: 100
epochs: 60
