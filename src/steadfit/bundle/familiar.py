"""Tells whether an image lies near the training images, in the features that a model's last layer weighs."""

from typing import NamedTuple

import numpy as np

MAX_FEATURES = 2048  # neighbouring features are added up beyond this, as the pixels are for a network of one layer


class Familiar(NamedTuple):
    centres: np.ndarray  # directions of clusters of training images. No single image's features are kept.
    limit: np.ndarray  # (1,): the largest distance that is still familiar
    contrast: np.ndarray  # (1,): the lowest. A network often puts a blank image amid its features.

    def excludes(self, images: np.ndarray, features: np.ndarray) -> np.ndarray:
        return (distances(directions(features), self.centres) > self.limit) | (contrasts(images) < self.contrast)


def contrasts(images: np.ndarray) -> np.ndarray:
    """The range of each image's most varied channel."""
    return np.array([max(np.ptp(image[..., channel]) for channel in range(image.shape[2])) for image in images], float)


def directions(features: np.ndarray) -> np.ndarray:
    """Unit vectors."""
    width = features.shape[1]
    vectors = np.add.reduceat(features.astype(np.float32), range(0, width, -(-width // MAX_FEATURES)), axis=1)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)


def distances(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """The cosine distance from each unit vector to its nearest centre."""
    return 1 - (points @ centres.astype(np.float32).T).max(1)
