"""Finds where a model's training images lie, and sets on validation how far from there an image is unfamiliar."""

import math
import warnings

import numpy as np
from scipy.cluster.vq import kmeans2
from scipy.special import stdtrit

from steadfit.batch import chunks
from steadfit.bundle.familiar import Familiar, contrasts, directions, distances
from steadfit.models.interface import ImageModel
from steadfit.train.plan import Fold

SAMPLE = 2000  # images of each split
CONTRAST_SAMPLE = 200  # images of each class
CLUSTER, SMALLEST_CLUSTER = 10, 3  # images
FLAGGED = 0.02  # the share of ordinary images that may lie past the limit
FEW, STRAY = 200, 6  # validation images; median absolute deviations
ROUNDING = 1e-5


def fit_familiar(model: ImageModel, data: Fold) -> Familiar:
    def points(rows: np.ndarray) -> np.ndarray:
        parts = chunks(len(rows), data.x[0].nbytes)
        return np.concatenate([directions(model.logits_and_features(data.x[rows[part]])[1]) for part in parts])

    random, labels, centres, lowest = np.random.default_rng(0), data.y[data.train_rows], [], []
    for label in np.flatnonzero(data.counts):
        size = max(CLUSTER, SAMPLE * data.counts[label] // len(labels))
        rows = random.permutation(data.train_rows[labels == label])[:size]
        centres.append(_centres(points(rows)))
        lowest.append(np.quantile(contrasts(data.x[rows[:CONTRAST_SAMPLE]]), FLAGGED, method="higher"))
    stored = directions(np.concatenate(centres)).astype(np.float16)
    limit = _limit(np.sort(distances(points(random.permutation(data.val_rows)[:SAMPLE]), stored)))
    return Familiar(stored, np.array([limit + ROUNDING]), np.array([min(lowest) / 4]))


def _limit(found: np.ndarray) -> float:
    """From sorted distances. A new image lies past the k-th of n with a chance of 1 - k / (n + 1)."""
    middle = np.median(found)
    if len(found) < FEW:  # where one stray picture among the validation images would set the limit
        found = found[found <= middle + STRAY * max(np.median(np.abs(found - middle)), 0.1 * middle)]
    if (rank := math.ceil((1 - FLAGGED) * (len(found) + 1))) <= len(found):
        return found[rank - 1]
    # Too few for that, so their spread says how much farther the next may lie.
    reach = stdtrit(max(len(found) - 1, 1), 1 - FLAGGED) * found.std() * math.sqrt(1 + 2 / len(found))
    return max(found[-1], found.mean() + reach)


def _centres(points: np.ndarray) -> np.ndarray:
    """`points` are in random order."""
    with warnings.catch_warnings(action="ignore"):  # a cluster may end up empty
        centres, members = kmeans2(points, points[: max(1, len(points) // CLUSTER)], minit="matrix")
    return centres[np.bincount(members, minlength=len(centres)) >= min(SMALLEST_CLUSTER, len(points))]
