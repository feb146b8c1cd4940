# @package _global_
# Gradient-boosted trees, for tables. From LightGBM.
defaults:
  - override /model: boosting
