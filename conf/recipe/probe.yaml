# @package _global_
# The first choice for photos: a frozen published backbone, and a last layer that is fitted to its features.
defaults:
  - override /model: probe
