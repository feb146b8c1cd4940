"""`mnist-sigmoid-100` and `mnist-cnn-20-40`, as a tutorial would write them."""

import torch
from torch import nn


def build(name, values):
    if name == "dense":
        layers = [nn.Flatten(), nn.Linear(values, 100), nn.Sigmoid(), nn.Linear(100, 100), nn.Sigmoid()]
        network = nn.Sequential(*layers, nn.Linear(100, 10))
        optimizer = torch.optim.SGD(network.parameters(), 0.01)
    else:
        layers = [nn.Conv2d(1, 20, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(20, 40, 5), nn.ReLU(), nn.MaxPool2d(2)]
        layers += [nn.Flatten(), nn.Linear(640, 1000), nn.ReLU(), nn.Dropout(), nn.Linear(1000, 1000), nn.ReLU()]
        network = nn.Sequential(*layers, nn.Dropout(), nn.Linear(1000, 10))
        optimizer = torch.optim.Adadelta(network.parameters(), 1.0, rho=0.95, eps=1e-8)
    for layer in network:
        if isinstance(layer, nn.Linear | nn.Conv2d):
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)
    return network, optimizer
