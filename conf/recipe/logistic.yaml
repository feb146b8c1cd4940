# @package _global_
# Logistic regression, for tables: the simplest rival. From scikit-learn.
defaults:
  - override /model: logistic
