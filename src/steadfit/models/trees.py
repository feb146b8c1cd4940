"""A forest or boosted trees, as plain arrays. Answering needs neither scikit-learn nor LightGBM."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from steadfit.graph import DOUBLE, Graph
from steadfit.imports import scipy
from steadfit.inputs.batch import Arrays, chunks
from steadfit.models.interface import Model

if TYPE_CHECKING:
    from scipy.sparse import csr_array


ROWS, VISITS = 1024, 2**15  # that are walked at once. A visit is one row in one tree.
STRIDE = 4  # steps, after which the visits that have reached a leaf are put aside
FLOOR = 1e-3  # added to a forest's probabilities: no vote in a few hundred does not make a class impossible


class Tree(NamedTuple):
    feature: np.ndarray  # by split. A row goes left where its value is at most the threshold.
    threshold: np.ndarray
    children: np.ndarray  # (splits, 2): the number of a split or, if negative, -1 less the number of a leaf
    values: csr_array  # (leaves, classes). Among many classes, a leaf speaks for only a few.


class Nodes(NamedTuple):
    """Those of all trees, numbered from the leaves on. A leaf leads to itself."""

    roots: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    children: np.ndarray  # left and right in turn
    ends: np.ndarray  # of each leaf's values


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


def with_directions(x: np.ndarray, directions: np.ndarray | None) -> np.ndarray:
    """In float64, so that no rounding that depends on the batch sends a row the other way."""
    return x if directions is None else np.hstack([x, x @ directions], dtype=np.float32)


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
    directions: np.ndarray | None = None  # (features, further ones): mixtures that the trees may cut along too

    @cached_property
    def _nodes(self) -> Nodes:
        leaves, splits = len(self.sizes), self.splits.astype(int)
        first_split = splits.cumsum() - splits
        first_leaf = first_split + np.arange(len(splits))
        split, leaf = (first.repeat(splits)[:, None] for first in (first_split + leaves, first_leaf))
        children = np.where(self.children >= 0, self.children + split, ~self.children + leaf)
        return Nodes(
            np.where(splits > 0, first_split + leaves, first_leaf),
            np.r_[np.zeros(leaves, int), self.feature],
            np.r_[np.zeros(leaves, np.float32), self.threshold],
            np.r_[np.arange(leaves).repeat(2), children.ravel()],
            self.sizes.cumsum(dtype=int),
        )

    def outputs(self, x: np.ndarray) -> np.ndarray:
        sums = np.concatenate(
            [self._sums(with_directions(x[rows], self.directions)) for rows in chunks(len(x), 1, ROWS)]
        )
        if self.floor is not None:
            return np.log(sums + self.floor) - np.log(1 + self.floor - sums.clip(max=1))
        return np.log(sums + FLOOR) if self.is_forest else sums

    def _sums(self, x: np.ndarray) -> np.ndarray:
        """A few trees at a time, so that they stay in the processor's cache."""
        nodes, sums = self._nodes, np.zeros(len(x) * self.width)
        for trees in chunks(len(nodes.roots), len(x), VISITS):
            rows = np.tile(np.arange(len(x)), len(roots := nodes.roots[trees]))
            leaves = self._walk(x.ravel(), roots.repeat(len(x)), rows * x.shape[1])
            places, left, rows = nodes.ends.take(leaves), self.sizes.take(leaves), rows * self.width
            while len(places):  # one value of each leaf at a time
                if not left.all():
                    more = np.flatnonzero(left)
                    places, left, rows = places.take(more), left.take(more), rows.take(more)
                places, left = places - 1, left - 1
                sums += np.bincount(rows + self.classes.take(places), self.values.take(places), len(sums))
        return sums.reshape(len(x), self.width)

    def _walk(self, cells: np.ndarray, node: np.ndarray, row_start: np.ndarray) -> np.ndarray:
        """The leaf that each of these visits ends in."""
        (_, feature, threshold, children, _), reached, active = self._nodes, np.empty_like(node), np.arange(len(node))
        while len(node):
            for _ in range(STRIDE):
                goes_right = cells.take(row_start + feature.take(node)) > threshold.take(node)
                node = children.take(2 * node + goes_right)
            reached[active], inner = node, np.flatnonzero(node >= len(self.sizes))
            active, node, row_start = active.take(inner), node.take(inner), row_start.take(inner)
        return reached

    def add_to(self, graph: Graph, x: str) -> str:
        """ONNX lists each tree's nodes together: here its splits, and then its leaves."""
        if self.directions is not None:
            mixtures = graph.add("MatMul", graph.add("Cast", x, to=DOUBLE), self.directions)
            x = graph.add("Concat", x, graph.as_float(mixtures), axis=1)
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
