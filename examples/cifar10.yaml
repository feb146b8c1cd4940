# A textbook dense network on CIFAR-10. Copy this file over params.yaml and run `make`. It downloads 170 MB, once.
datasets:
  cifar10: {source: conf/source/cifar10.yaml}

runs:
  cifar10-sigmoid-100: {dataset: cifar10, recipe: cifar10-sigmoid-100}
