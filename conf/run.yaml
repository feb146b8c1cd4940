# The defaults of every run. A recipe overrides them, and the run's entry in params.yaml overrides the recipe.
# docs/settings.md explains each key.
defaults:
  - _self_
  - model: dense
  - optimizer: adamw
  - schedule: constant
  - loss: cross_entropy
  - recipe: ???

seeds: [0, 1, 2]
baseline: null
teacher: null

blend: {}
threshold: null
coverage: null
train_share: null
ignore: []
encoder: null
backbone: null
image_size: null
scaling: standard
augment: {shift: 0, flip: false, turns: false, crop: 0, rotate: 0, colour: 0, cutout: 0, mixup: 0}
transform: null
test_mirror: false
test_shifts: false
class_weights: auto

batch_size: 64
epochs: 20
steps: null
min_steps: null
max_steps: null
validate_every: null
keep_epoch: best
early_stopping: {patience: null, target: null}
max_time: null
ema: null
clip_gradients: null
accumulate: 1
callbacks: []

accelerator: auto
devices: 1
nodes: 1
precision: auto

# Where the target is a number, each `for_numbers` overrides the keys beside it. `for_labels` does so for several labels.
for_numbers: {coverage: 0.9}
