"""Images as an `InputKind`. A model takes their pixels as they are stored, and scales them itself."""

import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from steadfit.graph import Graph
from steadfit.imports import scipy
from steadfit.inputs.batch import Arrays, Batch, chunks
from steadfit.inputs.heads import unit_vectors
from steadfit.inputs.interface import InputKind, Preview, hash_each
from steadfit.schema.inputs import ImageInput
from steadfit.targets import Targets

SAMPLE = 2000  # images of each split
CONTRAST_SAMPLE = 200  # images of each class
CLUSTER, SMALLEST_CLUSTER = 10, 3  # images
FLAGGED = 0.02  # the share of ordinary images that may lie past the limit
FEW = 200  # validation images
STRAY = 6  # median absolute deviations
ROUNDING = 1e-5
MAX_FEATURES = 2048  # neighbouring features are added up beyond this, as the pixels are for a network of one layer


class Images(InputKind[ImageInput, ImageInput]):
    def from_store(self, x: np.ndarray, stored: ImageInput, read: Callable[[str], pd.DataFrame]) -> Batch:
        return x

    def fit(
        self, stored: ImageInput, batch: Batch, rows: np.ndarray, targets: Targets, ignore: list[str]
    ) -> ImageInput:
        return stored

    def encode(self, batch: Batch, spec: ImageInput) -> np.ndarray:
        return np.asarray(batch)

    def fingerprints(self, batch: Batch, specs: Sequence[ImageInput]) -> np.ndarray:
        return hash_each(np.asarray(batch))

    def preview(self, name: str, batch: Batch, cells: pd.DataFrame, row: int) -> Preview:
        return Preview(name, pixels=np.asarray(batch)[row])

    def fit_familiar(
        self,
        x: np.ndarray,
        features: Callable[[np.ndarray], np.ndarray],
        strata: np.ndarray,
        train: np.ndarray,
        val: np.ndarray,
    ) -> Arrays:
        return fit_familiar(x, features, strata, train, val)._asdict()

    def unfamiliar(
        self, batch: Batch, specs: Sequence[ImageInput], familiar: Arrays, features: np.ndarray | None
    ) -> np.ndarray | None:
        return None if features is None else Familiar(**familiar).excludes(np.asarray(batch), features)

    def add_inputs(self, graph: Graph, specs: Sequence[ImageInput]) -> list[str]:
        graph.input("image", np.uint8, *specs[0].shape)
        return ["image"] * len(specs)

    def made_up(self, specs: Sequence[ImageInput], count: int) -> tuple[dict[str, Any], Batch]:
        random = np.random.default_rng(count)
        x = (random.integers(0, 256, (count, *specs[0].shape)) * random.random((count, 1, 1, 1))).astype(np.uint8)
        return {"image": x}, x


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
    """The features as unit vectors of at most MAX_FEATURES numbers."""
    width = features.shape[1]
    vectors = np.add.reduceat(features.astype(np.float32), range(0, width, -(-width // MAX_FEATURES)), axis=1)
    return unit_vectors(vectors)


def distances(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """The cosine distance from each unit vector to its nearest centre."""
    return 1 - (points @ centres.astype(np.float32).T).max(1)


def fit_familiar(
    x: np.ndarray, features: Callable[[np.ndarray], np.ndarray], strata: np.ndarray, train: np.ndarray, val: np.ndarray
) -> Familiar:
    """Finds where the training images lie, and sets on validation how far from there an image is unfamiliar."""

    def points(rows: np.ndarray) -> np.ndarray:
        return np.concatenate([directions(features(x[rows[part]])) for part in chunks(len(rows), x[0].nbytes)])

    random, centres, lowest = np.random.default_rng(0), [], []
    for members in (train[strata[train] == stratum] for stratum in np.unique(strata[train])):
        rows = random.permutation(members)[: max(CLUSTER, SAMPLE * len(members) // len(train))]
        centres.append(_centres(points(rows)))
        lowest.append(np.quantile(contrasts(x[rows[:CONTRAST_SAMPLE]]), FLAGGED, method="higher"))
    if not any(map(len, centres)):  # no class has enough images for a cluster
        centres = [points(train[:SAMPLE]).mean(axis=0, keepdims=True)]
    stored = directions(np.concatenate(centres)).astype(np.float16)
    limit = limit_for(distances(points(random.permutation(val)[:SAMPLE]), stored))
    return Familiar(stored, np.array([limit]), np.array([min(lowest) / 4]))


def limit_for(found: np.ndarray, flagged: float = FLAGGED) -> float:
    """The distance past which an example is unfamiliar, from the distances `found` for held-out examples.

    A new example lies past the k-th of n with a chance of 1 - k / (n + 1).
    """
    found = np.sort(found) + ROUNDING
    middle = np.median(found)
    if len(found) < FEW:  # where one stray picture among the validation images would set the limit
        found = found[found <= middle + STRAY * max(np.median(np.abs(found - middle)), 0.1 * middle)]
    rank = math.ceil((1 - flagged) * (len(found) + 1))
    if rank <= len(found):
        return found[rank - 1]
    # Too few for that, so their spread says how much farther the next may lie.
    reach = scipy.special.stdtrit(max(len(found) - 1, 1), 1 - flagged) * found.std() * math.sqrt(1 + 2 / len(found))
    return max(found[-1], found.mean() + reach)


def _centres(points: np.ndarray) -> np.ndarray:
    """The centres of the points' clusters, by k-means. It starts from the first points, which are in random order."""
    with warnings.catch_warnings(action="ignore"):  # a cluster may end up empty
        centres, members = scipy.cluster.vq.kmeans2(points, points[: max(1, len(points) // CLUSTER)], minit="matrix")
    return centres[np.bincount(members, minlength=len(centres)) >= SMALLEST_CLUSTER]
