# @package _global_
# iris-8 with a wider layer: 4-4-20-3. 183 parameters.
# Expect about 93% on iris, and 83% to 100% from one seed.
defaults:
  - iris-8

model: {hidden: [4, 20]}
