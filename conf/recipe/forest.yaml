# @package _global_
# A forest for tables, half random forest and half extra trees. From scikit-learn.
defaults:
  - override /model: forest
