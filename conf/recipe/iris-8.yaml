# @package _global_
# 4-4-8-3 on unscaled inputs; the first hidden layer is linear. 87 parameters.
# Expect about 83% on iris, and 73% to 89% from one seed.
defaults:
  - base/textbook
  - override /optimizer: adam

model: {hidden: [4, 8], activation: [linear, relu]}
scaling: none
optimizer: {lr: 0.001, eps: 1.0e-7}
batch_size: 32
epochs: 100
