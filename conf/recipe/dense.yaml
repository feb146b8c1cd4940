# @package _global_
# A fully connected network for tables and small images.
defaults:
  - override /schedule: one_cycle

model: {dropout: 0.1}
optimizer: {lr: 0.003}
epochs: 30
min_steps: 300

for_tables:
  encoder: sentence-transformers/all-MiniLM-L6-v2 # used only if a column holds free text
  scaling: robust
  model:
    hidden: [128, 128]
    dropout: 0.15
    init: {weights: torch}
    soft_clip: 3
    embedding: 4
    members: 8
  optimizer: {lr: 0.01, betas: [0.9, 0.95], weight_decay: 0.05}
  loss: {label_smoothing: 0.01}
  class_weights: none
  batch_size: 128
  epochs: 50
  min_steps: 200
  max_steps: 10000
  keep_epoch: loss
  for_numbers:
    model: {dropout: 0.0}
    min_steps: 1500
