# @package _global_
# Logistic regression: the simplest rival. From scikit-learn.
defaults:
  - override /model: logistic
