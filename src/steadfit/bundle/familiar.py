"""Tells whether an image lies near the training images, in the features that a model's last layer weighs."""

from typing import NamedTuple

import numpy as np

MAX_FEATURES = 2048  # neighbouring features are added up beyond this, as the pixels are for a network of one layer


class Familiar(NamedTuple):
    centres: np.ndarray  # directions of clusters of training images. No single image's features are kept.
    limit: np.ndarray  # (1,): the largest distance that is still familiar

    def excludes(self, features: np.ndarray) -> np.ndarray:
        return distances(directions(features), self.centres) > self.limit


def directions(features: np.ndarray) -> np.ndarray:
    """Unit vectors."""
    width = features.shape[1]
    vectors = np.add.reduceat(features.astype(np.float32), range(0, width, -(-width // MAX_FEATURES)), axis=1)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)


def distances(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """The cosine distance from each unit vector to its nearest centre."""
    return 1 - (points @ centres.astype(np.float32).T).max(1)
