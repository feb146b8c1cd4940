# 60,000 small photos in ten classes, split 45,000 / 5,000 / 10,000. By Krizhevsky, Nair and Hinton.
name: cifar10
reader: cifar
torchvision: torchvision.datasets.CIFAR10
shape: [32, 32, 3]
split: {val: 5000}
