# @package _global_
# A forest, half random forest and half extra trees. From scikit-learn.
defaults:
  - override /model: forest
