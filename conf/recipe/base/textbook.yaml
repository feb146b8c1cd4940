# @package _global_
# What the classic networks share: pixels divided by 255, float32, no class weights, and the last epoch.
scaling: unit
precision: float32
class_weights: none
keep_epoch: last
