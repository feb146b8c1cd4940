# @package _global_
# Gradient-boosted trees. From LightGBM.
defaults:
  - override /model: boosting
