# The questions behind the textbook networks, each as a grid. Copy this file over params.yaml and run `make`.
# docs/grids.md explains the keys, and docs/classics.md gives the answers.
datasets:
  mnist: {source: conf/source/mnist.yaml}
  iris: {source: conf/source/iris.yaml}

runs:
  batch-norm: # Does it matter, and for which activation?
    dataset: mnist
    recipe: mnist-sigmoid-100
    epochs: 5
    seeds: [0, 1, 2, 3, 4] # some cells depend much on the seed, and three would leave their effects unclear
    grid:
      model.activation: [relu, tanh, sigmoid]
      model.batch_norm: [false, true]

  rates: # Is the sigmoid network weak, or only slow?
    dataset: mnist
    extends: batch-norm
    grid:
      optimizer.lr: [0.01, 0.1, 1, 3, 10]

  scaling: # Which helps more: dividing the pixels by 255, or a wider layer?
    dataset: mnist
    recipe: mnist-relu-128
    seeds: [0, 1, 2, 3, 4]
    grid:
      scaling: [none, unit]
      model.hidden: [[15], [128]]

  iris-shapes: # Wider or deeper?
    dataset: iris
    seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
    grid:
      recipe: [iris-8, iris-20, iris-8-8]
