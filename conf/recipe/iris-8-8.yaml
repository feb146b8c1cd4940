# @package _global_
# iris-8 with one more layer: 4-4-8-8-3. 159 parameters.
# Expect about 90% on iris, and 83% to 97% from one seed.
defaults:
  - iris-8

model: {hidden: [4, 8, 8], activation: [linear, relu, relu]}
