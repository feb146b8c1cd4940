# @package _global_
# The first choice for a table: the network of `dense` and three rivals, averaged with weights from validation.
defaults:
  - dense
  - /model@blend.logistic: logistic
  - /model@blend.forest: forest
  - /model@blend.boosting: boosting
