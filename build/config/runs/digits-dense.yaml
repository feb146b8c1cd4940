# digits-dense.yaml is written by `steadfit configure`. Edit params.yaml instead.
accelerator: auto
augment:
  colour: 0.0
  crop: 0.0
  flip: false
  rotate: 0.0
  shift: 0
  turns: false
batch_size: 64
blend: {}
by_task:
  regression:
    accelerator: auto
    augment:
      colour: 0.0
      crop: 0.0
      flip: false
      rotate: 0.0
      shift: 0
      turns: false
    batch_size: 64
    blend: {}
    by_task: {}
    class_weights: auto
    coverage: 0.9
    dataset: digits
    devices: 1
    early_stopping:
      patience: null
      target: null
    epochs: 30
    fold_settings: []
    ignore: []
    image_size: null
    keep_epoch: best
    loss:
      _target_: steadfit.networks.losses.NumberLoss
      name: by_metric
    max_steps: null
    metric: auto
    min_steps: null
    model:
      _target_: steadfit.networks.dense.Dense
      activation: relu
      batch_norm: false
      dropout: 0.1
      embedding: 0
      hidden:
      - 256
      - 128
      init:
        bias: 0.0
        std: 0.1
        weights: glorot_uniform
      members: 1
      name: dense
      soft_clip: 0.0
    nodes: 1
    on_table: false
    optimizer:
      _target_: torch.optim.AdamW
      betas:
      - 0.9
      - 0.999
      eps: 1e-08
      fused: true
      lr: 0.003
      name: adamw
      weight_decay: 0.01
    own_code: {}
    precision: auto
    recipe: dense
    scaling: standard
    schedule:
      _target_: steadfit.networks.schedules.one_cycle
      name: one_cycle
      warmup: 0.2
    seeds:
    - 0
    - 1
    - 2
    steps: null
    test_mirror: false
    threshold: null
    validate_every: null
class_weights: auto
dataset: digits
devices: 1
early_stopping:
  patience: null
  target: null
epochs: 30
fold_settings: []
ignore: []
image_size: null
keep_epoch: best
loss:
  _target_: torch.nn.CrossEntropyLoss
  label_smoothing: 0.0
  name: cross_entropy
max_steps: null
metric: auto
min_steps: null
model:
  _target_: steadfit.networks.dense.Dense
  activation: relu
  batch_norm: false
  dropout: 0.1
  embedding: 0
  hidden:
  - 256
  - 128
  init:
    bias: 0.0
    std: 0.1
    weights: glorot_uniform
  members: 1
  name: dense
  soft_clip: 0.0
nodes: 1
on_table: false
optimizer:
  _target_: torch.optim.AdamW
  betas:
  - 0.9
  - 0.999
  eps: 1e-08
  fused: true
  lr: 0.003
  name: adamw
  weight_decay: 0.01
own_code: {}
precision: auto
recipe: dense
scaling: standard
schedule:
  _target_: steadfit.networks.schedules.one_cycle
  name: one_cycle
  warmup: 0.2
seeds:
- 0
- 1
- 2
steps: null
test_mirror: false
threshold: null
validate_every: null
