# @package _global_
# A fully connected network for tables and small images.
defaults:
  - override /schedule: one_cycle

model: {dropout: 0.1}
optimizer: {lr: 0.003}
epochs: 30
min_steps: 300

for_tables:
  scaling: robust
  model:
    hidden: [128, 128]
    activation: silu
    dropout: 0.15
    init: {weights: torch}
    soft_clip: 3
    embedding: 4
  optimizer: {lr: 0.004, weight_decay: 0.05}
  loss: {label_smoothing: 0.02}
  class_weights: none
  batch_size: 128
  min_steps: 300
  max_steps: 10000
  keep_epoch: loss
