# @package _global_
# iris-8 with a wider layer: 4-4-20-3. 183 parameters.
# Expect about 95% on iris.
defaults:
  - iris-8

model: {hidden: [4, 20]}
