"""A forest or boosted trees, as plain arrays. Answering needs neither scikit-learn nor LightGBM."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import scipy  # which imports each of its parts on first use

from steadfit.graph import Graph
from steadfit.inputs.batch import Arrays
from steadfit.models.interface import Model

if TYPE_CHECKING:
    from scipy.sparse import csr_array


VISITS = 2**18  # rows times trees that are walked at once
FLOOR = 1e-3  # added to a forest's probabilities: no vote in a few hundred does not make a class impossible


class Tree(NamedTuple):
    feature: np.ndarray  # by split. A row goes left where its value is at most the threshold.
    threshold: np.ndarray
    children: np.ndarray  # (splits, 2): the number of a split or, if negative, -1 less the number of a leaf
    values: csr_array  # (leaves, classes). Among many classes, a leaf speaks for only a few.


def pack(trees: Sequence[Tree]) -> Arrays:
    *parts, values = zip(*trees, strict=True)
    feature, threshold, children = map(np.concatenate, parts)
    rounded = threshold.astype(np.float32)
    return {
        "splits": np.array([len(tree.feature) for tree in trees], np.int32),
        "feature": feature.astype(np.int16),
        # Rounded down, so that every float32 input stays on its side.
        "threshold": np.where(rounded > threshold, np.nextafter(rounded, np.float32(-np.inf)), rounded),
        "children": children.astype(np.int16),
        **pack_leaves(scipy.sparse.vstack(values, "csr")),
    }


def pack_leaves(leaves: csr_array) -> Arrays:
    sizes = np.diff(leaves.indptr).astype(np.int16)
    return {"values": leaves.data.astype(np.float32), "classes": leaves.indices.astype(np.int16), "sizes": sizes}


def boosted_leaves(values: np.ndarray, tree: np.ndarray | int, width: int) -> csr_array:
    """Each tree adds to one logit, and the classes take turns. Of two classes, only the second has a logit."""
    return leaves_of(values, 1 if width == 2 else tree % width, width)


def leaves_of(values: np.ndarray, output: np.ndarray | int, width: int) -> csr_array:
    outputs = np.zeros(len(values), int) + output
    return scipy.sparse.csr_array((values, outputs, np.arange(len(values) + 1)), (len(values), width))


@dataclass(frozen=True)
class Trees(Model):
    """A forest's leaves hold shares of probabilities, and a boosted tree's hold parts of logits."""

    is_forest: bool  # of classes. For a number, any tree's leaves hold parts of it.
    width: int
    splits: np.ndarray  # by tree, which has one leaf more. The other arrays hold one tree after another.
    feature: np.ndarray
    threshold: np.ndarray
    children: np.ndarray
    values: np.ndarray
    classes: np.ndarray  # of each value
    sizes: np.ndarray  # how many values each leaf has
    floor: np.ndarray | None = None  # of a forest of labels, for each one's probability and for its opposite

    @cached_property
    def leaves(self) -> csr_array:
        starts = np.r_[0, self.sizes.cumsum(dtype=int)].astype(np.int32)
        return scipy.sparse.csr_array((self.values.astype(float), self.classes, starts), (len(self.sizes), self.width))

    @cached_property
    def _links(self) -> tuple[np.ndarray, np.ndarray]:
        """The roots and the children, numbered across all trees."""
        first_split = self.splits.cumsum() - self.splits
        first_leaf = first_split + np.arange(len(self.splits))
        split, leaf = (first.repeat(self.splits)[:, None] for first in (first_split, first_leaf))
        children = np.where(self.children >= 0, self.children + split, self.children - leaf)
        return np.where(self.splits > 0, first_split, ~first_leaf).astype(np.int32), children.astype(np.int32).ravel()

    def outputs(self, x: np.ndarray) -> np.ndarray:
        size = max(1, VISITS // len(self.splits))
        sums = np.concatenate([self._sums(x[start : start + size]) for start in range(0, len(x), size)])
        if self.floor is not None:
            return np.log(sums + self.floor) - np.log(1 + self.floor - sums.clip(max=1))
        return np.log(sums + FLOOR) if self.is_forest else sums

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
        starts = np.arange(len(x) + 1, dtype=np.int32) * len(roots)
        return (
            scipy.sparse.csr_array((np.ones(len(reached)), ~reached, starts), (len(x), len(self.sizes))) @ self.leaves
        ).toarray()

    def add_to(self, graph: Graph, x: str) -> str:
        """ONNX lists each tree's nodes together: here its splits, and then its leaves."""
        sizes = 2 * self.splits + 1
        tree = np.arange(len(sizes)).repeat(sizes)
        number = np.arange(len(tree)) - (sizes.cumsum() - sizes)[tree]
        is_split = number < self.splits[tree]

        def by_node(of_splits: np.ndarray) -> list[Any]:
            values = np.zeros(len(tree), of_splits.dtype)
            values[is_split] = of_splits
            return values.tolist()

        left, right = np.where(self.children >= 0, self.children, self.splits[tree[is_split], None] + ~self.children).T
        leaf = np.arange(len(self.sizes)).repeat(self.sizes)  # of each value
        sums = graph.add(
            "TreeEnsembleRegressor",
            x,
            domain="ai.onnx.ml",
            n_targets=self.width,
            nodes_treeids=tree.tolist(),
            nodes_nodeids=number.tolist(),
            nodes_modes=np.where(is_split, "BRANCH_LEQ", "LEAF").tolist(),
            nodes_featureids=by_node(self.feature),
            nodes_values=by_node(self.threshold),
            nodes_truenodeids=by_node(left),
            nodes_falsenodeids=by_node(right),
            target_treeids=tree[~is_split][leaf].tolist() or [0],
            target_nodeids=number[~is_split][leaf].tolist() or [0],
            target_ids=self.classes.tolist() or [0],
            target_weights=self.values.tolist() or [0.0],
        )
        if self.floor is not None:
            against = graph.add("Add", graph.add("Relu", graph.add("Sub", np.ones(1, np.float32), sums)), self.floor)
            return graph.add("Log", graph.add("Div", graph.add("Add", sums, self.floor), against))
        return graph.add("Log", graph.add("Add", sums, np.array(FLOOR, np.float32))) if self.is_forest else sums
