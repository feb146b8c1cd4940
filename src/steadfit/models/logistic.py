"""Logistic regression, as plain arrays."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Logistic:
    mean: np.ndarray
    deviation: np.ndarray
    weights: np.ndarray  # (classes, features)
    bias: np.ndarray

    def logits(self, x: np.ndarray) -> np.ndarray:
        return ((x - self.mean) / self.deviation) @ self.weights.T + self.bias

    def first_layer(self) -> np.ndarray:
        return self.weights
