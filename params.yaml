# Edit this file, then run `make` or `dvc repro`. docs/settings.md lists every key, and examples/ has more to try.

datasets:
  digits: {source: conf/source/digits.yaml}
  iris: {source: conf/source/iris.yaml}
  # photos: {source: /path/to/photos}                     # one subfolder for each class
  # penguins: {source: data/penguins.csv, target: species} # a table, and the column to predict

runs:
  digits-dense:
    dataset: digits
    recipe: dense # conf/recipe/dense.yaml. Every other key overrides that recipe.
    seeds: [0, 1, 2]
    epochs: 30
    batch_size: 64
    model: {hidden: [256, 128]}
    optimizer: {name: adamw, lr: 0.003}

  digits-cnn:
    dataset: digits
    recipe: cnn
    seeds: [0, 1, 2]
    epochs: 15
    batch_size: 64
    model: {channels: [16, 32]}
    optimizer: {name: adamw, lr: 0.008}

  digits-linear: # no hidden layer. Is one needed?
    dataset: digits
    recipe: dense
    seeds: [0, 1, 2]
    epochs: 60
    batch_size: 64
    model: {hidden: []}
    optimizer: {name: adamw, lr: 0.1, weight_decay: 0.05} # one layer needs far larger steps
    baseline: digits-dense

  iris-dense:
    dataset: iris
    recipe: dense
    seeds: [0, 1, 2]
    epochs: 60
    batch_size: 16
    model: {hidden: [32]}
    optimizer: {name: adamw, lr: 0.01}
