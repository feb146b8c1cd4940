# The defaults of every dataset. docs/settings.md explains each key.
split: {val: 0.15, test: 0.2, seed: 0, folds: auto, shuffle: auto, by: null, column: null}
task: auto
metric: auto
positive: null
group: null
exclude: []
relabel: {}
subgroups: []

# Images
image_size: null
labels: null

# Tables
target: null
ignore: []
keep: []
weight: null
sheet: null
encoding: utf-8
header: true
types: {}
