# Your own photos, in one subfolder for each class. Copy this file over params.yaml, set `source`, and run `make`.
datasets:
  clothes: {source: data/clothing}

runs:
  clothes-probe: {dataset: clothes, recipe: probe}

  clothes-cnn:
    dataset: clothes
    recipe: cnn
    seeds: [0] # minutes each on a CPU. Remove this line for three seeds, and a surer verdict.
    model: {channels: [16, 32, 64, 64]} # more pooling, for images of 128 pixels
    augment: {shift: 8, flip: true} # a mirrored shirt is still a shirt
