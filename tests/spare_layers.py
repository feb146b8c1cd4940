"""A network that some steps train only in part."""

import math

import torch
from torch import nn


class SpareLayers(nn.Module):
    """One layer is never used. Another is for the few bright images, so a process's part of a batch often has none."""

    def __init__(self, input_shape, num_classes):
        super().__init__()
        self.always, self.rarely, self.never = (nn.Linear(math.prod(input_shape), num_classes) for _ in range(3))

    def forward(self, x):
        x = x.flatten(1)
        bright = x.mean(1, keepdim=True) > 0.3
        return self.always(x) + (torch.where(bright, self.rarely(x), 0) if bright.any() else 0)
