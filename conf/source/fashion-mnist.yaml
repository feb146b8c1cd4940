# 70,000 pictures of clothes, split 55,000 / 5,000 / 10,000. By Xiao, Rasul and Vollgraf.
name: fashion-mnist
reader: idx
torchvision: torchvision.datasets.FashionMNIST
shape: [28, 28, 1]
split: {val: 5000}
