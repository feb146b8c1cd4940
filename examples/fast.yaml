# The modern recipes of docs/performance.md. Copy this file over params.yaml and run `make`.
# On a CPU, the first run takes about a minute, and the last one an hour or two.
datasets:
  mnist: {source: conf/source/mnist.yaml}
  cifar10: {source: conf/source/cifar10.yaml}

runs:
  mnist-fast: {dataset: mnist, recipe: fast, seeds: [0, 1, 2, 3, 4]}
  mnist-best: {dataset: mnist, recipe: mnist-best}
  cifar10-fast: {dataset: cifar10, recipe: cifar10-fast, seeds: [0]}
  cifar10-best: {dataset: cifar10, recipe: cifar10-best, seeds: [0]}
  cifar10-large: {dataset: cifar10, recipe: cifar10-large, seeds: [0]}
