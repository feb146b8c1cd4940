# 70,000 handwritten digits, split 55,000 / 5,000 / 10,000. By LeCun, Cortes and Burges.
name: mnist
reader: idx
torchvision: torchvision.datasets.MNIST
shape: [28, 28, 1]
split: {val: 5000}
