# The two everyday recipes on MNIST. Copy this file over params.yaml and run `make`.
# Expect about 98.4% and 99.3%.
datasets:
  mnist: {source: conf/source/mnist.yaml}

runs:
  mnist-dense:
    dataset: mnist
    recipe: dense
    epochs: 10
    batch_size: 128

  mnist-cnn:
    dataset: mnist
    recipe: cnn
    epochs: 4
    batch_size: 128
