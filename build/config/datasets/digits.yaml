# digits.yaml is written by `steadfit configure`. Edit params.yaml instead.
encoding: utf-8
exclude: []
group: null
header: true
ignore: []
image_size: null
keep: []
labels: null
positive: null
sheet: null
source:
  kind: public
  path: conf/source/digits.yaml
  public:
    name: digits
    reader: digits
    shape:
    - 8
    - 8
    - 1
    split: {}
    torchvision: null
split:
  by: null
  column: null
  folds: auto
  seed: 0
  shuffle: auto
  test: 0.2
  val: 0.15
subgroups: []
target: null
task: auto
types: {}
