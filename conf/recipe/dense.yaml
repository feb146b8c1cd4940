# @package _global_
# A fully connected network for tables and small images.
defaults:
  - override /schedule: one_cycle

model: {dropout: 0.1}
optimizer: {lr: 0.003}
epochs: 30
min_steps: 300
