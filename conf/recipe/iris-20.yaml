# @package _global_
# iris-8 with a wider layer: 4-4-20-3. 183 parameters.
# Expect about 94% on iris, and 91% to 95% from one seed.
defaults:
  - iris-8

model: {hidden: [4, 20]}
