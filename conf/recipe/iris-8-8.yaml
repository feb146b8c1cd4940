# @package _global_
# iris-8 with one more layer: 4-4-8-8-3. 159 parameters.
# Expect about 76% on iris, and anything from 57% to 100% from one seed.
defaults:
  - iris-8

model: {hidden: [4, 8, 8], activation: [linear, relu, relu]}
