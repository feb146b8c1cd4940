# compare.yaml is written by `steadfit configure`. Edit params.yaml instead.
datasets:
- baselines:
    digits-linear: digits-dense
  dataset: digits
  metric: auto
  runs:
  - digits-dense
  - digits-cnn
  - digits-linear
- baselines: {}
  dataset: iris
  metric: auto
  runs:
  - iris-dense
