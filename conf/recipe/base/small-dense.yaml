# @package _global_
# What `small` is on a table. A teacher's answers leave nothing to overfit, so it has no dropout and keeps its last step.
defaults:
  - override /schedule: one_cycle

backbone: mobilenetv4_conv_small # used only for images beside columns
scaling: robust
model:
  hidden: [128, 128]
  activation: silu
  init: {weights: torch}
  soft_clip: 3
  embedding: 4
optimizer: {lr: 0.01, betas: [0.9, 0.95], weight_decay: 0.01}
class_weights: none
batch_size: 256
steps: 4000
validate_every: 400
keep_epoch: last
