"""A forest or boosted trees, as plain arrays. Answering needs neither scikit-learn nor LightGBM."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

VISITS = 2**18  # rows times trees that are walked at once
FLOOR = 1e-3  # added to a forest's probabilities: no vote in a few hundred does not make a class impossible


class Tree(NamedTuple):
    feature: np.ndarray  # by split. A row goes left where its value is at most the threshold.
    threshold: np.ndarray
    children: np.ndarray  # (splits, 2): the number of a split or, if negative, -1 less the number of a leaf
    values: np.ndarray  # (leaves, outputs of one tree)


def pack(trees: Sequence[Tree]) -> dict[str, np.ndarray]:
    feature, threshold, children, values = map(np.concatenate, zip(*trees, strict=True))
    rounded = threshold.astype(np.float32)
    return {
        "splits": np.array([len(tree.feature) for tree in trees], np.int32),
        "feature": feature.astype(np.int16),
        # Rounded down, so that every float32 input stays on its side.
        "threshold": np.where(rounded > threshold, np.nextafter(rounded, np.float32(-np.inf)), rounded),
        "children": children.astype(np.int16),
        "values": values.astype(np.float32),
    }


@dataclass(frozen=True)
class Trees:
    """A forest's leaves hold shares of probabilities. A boosted tree adds to one logit, and the classes take turns."""

    is_forest: bool
    num_classes: int
    splits: np.ndarray  # by tree, which has one leaf more. The other arrays hold one tree after another.
    feature: np.ndarray
    threshold: np.ndarray
    children: np.ndarray
    values: np.ndarray

    @property
    def outputs(self) -> int:
        """Boosting has a single logit for two classes."""
        return 1 if self.num_classes == 2 and not self.is_forest else self.num_classes

    @cached_property
    def _links(self) -> tuple[np.ndarray, np.ndarray]:
        """The roots and the children, numbered across all trees."""
        first_split = self.splits.cumsum() - self.splits
        first_leaf = first_split + np.arange(len(self.splits))
        split, leaf = (first.repeat(self.splits)[:, None] for first in (first_split, first_leaf))
        children = np.where(self.children >= 0, self.children + split, self.children - leaf)
        return np.where(self.splits > 0, first_split, ~first_leaf).astype(np.int32), children.astype(np.int32).ravel()

    def logits(self, x: np.ndarray) -> np.ndarray:
        size = max(1, VISITS // len(self.splits))
        sums = np.concatenate([self._sums(x[start : start + size]) for start in range(0, len(x), size)])
        if self.is_forest:
            return np.log(sums + FLOOR)
        return np.hstack([np.zeros_like(sums), sums]) if self.outputs == 1 else sums

    def _sums(self, x: np.ndarray) -> np.ndarray:
        roots, children = self._links
        reached = np.tile(roots, len(x))  # for each row and tree
        active = np.flatnonzero(reached >= 0)
        node, row_start, cells = reached[active], active // len(roots) * x.shape[1], x.ravel()
        while len(active):
            node = children.take(
                2 * node + (cells.take(row_start + self.feature.take(node)) > self.threshold.take(node))
            )
            if not (inner := node >= 0).all():
                reached[active] = node
                active, node, row_start = active[inner], node[inner], row_start[inner]
        return self.values.take(~reached, axis=0).reshape(len(x), -1, self.outputs).sum(axis=1, dtype=float)

    def first_layer(self) -> None:
        return None
