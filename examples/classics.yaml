# The textbook networks of docs/classics.md. Copy this file over params.yaml and run `make`.
# A variant extends an entry, changes one key, and names the original as its baseline. grids.yaml has more questions.
datasets:
  mnist: {source: conf/source/mnist.yaml}
  iris: {source: conf/source/iris.yaml}

runs:
  mnist-softmax-random: {dataset: mnist, recipe: mnist-softmax-random}
  mnist-softmax-random-longer: {dataset: mnist, extends: mnist-softmax-random, steps: 10000, baseline: mnist-softmax-random}
  mnist-softmax: {dataset: mnist, recipe: mnist-softmax, baseline: mnist-softmax-random}

  mnist-sigmoid-100: {dataset: mnist, recipe: mnist-sigmoid-100}
  mnist-sigmoid-100-longer: {dataset: mnist, extends: mnist-sigmoid-100, epochs: 40, baseline: mnist-sigmoid-100}
  mnist-sigmoid-256: {dataset: mnist, recipe: mnist-sigmoid-256}

  mnist-relu-15: {dataset: mnist, recipe: mnist-relu-15}
  mnist-relu-128: {dataset: mnist, recipe: mnist-relu-128}
  mnist-relu-128-scaled: {dataset: mnist, extends: mnist-relu-128, scaling: unit, baseline: mnist-relu-128}

  # One seed each, since these take minutes on a CPU.
  mnist-cnn-20-40: {dataset: mnist, recipe: mnist-cnn-20-40, seeds: [0]}
  mnist-cnn-32-64: {dataset: mnist, recipe: mnist-cnn-32-64, seeds: [0]}
  mnist-cnn-32-64-longer:
    dataset: mnist
    extends: mnist-cnn-32-64
    steps: 20000
    validate_every: 500
    keep_epoch: best
    baseline: mnist-cnn-32-64

  iris-8: {dataset: iris, recipe: iris-8, seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]}
  iris-20: {dataset: iris, extends: iris-8, recipe: iris-20, baseline: iris-8}
  iris-8-8: {dataset: iris, extends: iris-8, recipe: iris-8-8, baseline: iris-8}
