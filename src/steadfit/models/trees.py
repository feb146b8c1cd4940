"""A forest or boosted trees, as plain arrays. Answering needs neither scikit-learn nor LightGBM."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from steadfit.graph import DOUBLE, Graph
from steadfit.imports import scipy
from steadfit.inputs.batch import Arrays, chunks
from steadfit.models.interface import Model

ROWS, VISITS = 1024, 2**15  # that are walked at once. A visit is one row in one tree.
STRIDE = 4  # steps, after which the visits that have reached a leaf are put aside
FLOOR = 1e-3  # added to a forest's probabilities: no vote in a few hundred does not make a class impossible


class Tree(NamedTuple):
    feature: np.ndarray  # by split. A row goes left where its value is at most the threshold.
    threshold: np.ndarray
    children: np.ndarray  # (splits, 2): the number of a split or, if negative, `~` the number of a leaf
    values: Any  # a sparse matrix of (leaves, outputs), since a leaf has few of many classes


class Nodes(NamedTuple):
    """The nodes of all trees: first the leaves, then the splits. A leaf is its own child, so a walk stays there."""

    roots: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    children: np.ndarray  # left and right in turn
    ends: np.ndarray  # where each leaf's values end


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


def pack_leaves(leaves: Any) -> Arrays:
    sizes = np.diff(leaves.indptr).astype(np.int16)
    return {"values": leaves.data.astype(np.float32), "classes": leaves.indices.astype(np.int16), "sizes": sizes}


def boosted_leaves(values: np.ndarray, tree: np.ndarray | int, width: int) -> Any:
    """Each tree adds to one logit, and the classes take turns. Of two classes, only the second has a logit."""
    return leaves_of(values, 1 if width == 2 else tree % width, width)


def leaves_of(values: np.ndarray, output: np.ndarray | int, width: int) -> Any:
    """Returns sparse (leaves, width), where each leaf has one value, at its `output`."""
    outputs = np.zeros(len(values), int) + output
    return scipy.sparse.csr_array((values, outputs, np.arange(len(values) + 1)), (len(values), width))


def with_directions(x: np.ndarray, directions: np.ndarray | None) -> np.ndarray:
    """Appends the projections. They are summed in float64, or rounding could make an answer depend on its batch."""
    return x if directions is None else np.hstack([x, x @ directions], dtype=np.float32)


@dataclass(frozen=True)
class Trees(Model):
    """A forest's leaves hold shares of probabilities, and a boosted tree's hold parts of logits."""

    is_forest: bool  # false for a number, where the leaves of any trees simply add up
    width: int
    splits: np.ndarray  # how many each tree has. It has one leaf more. The other arrays go tree by tree.
    feature: np.ndarray
    threshold: np.ndarray
    children: np.ndarray
    values: np.ndarray
    classes: np.ndarray  # of each value
    sizes: np.ndarray  # how many values each leaf has
    floor: np.ndarray | None = None  # in a forest of labels: what is added to the chance of a yes, and of a no
    directions: np.ndarray | None = None  # (features, directions): mixtures that the trees may cut along too

    @cached_property
    def _nodes(self) -> Nodes:
        leaves = len(self.sizes)
        splits = self.splits.astype(int)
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
        parts = (with_directions(x[rows], self.directions) for rows in chunks(len(x), 1, ROWS))
        sums = np.concatenate([self._sums(part) for part in parts])
        if self.floor is not None:
            return np.log(sums + self.floor) - np.log(1 + self.floor - sums.clip(max=1))
        return np.log(sums + FLOOR) if self.is_forest else sums

    def _sums(self, x: np.ndarray) -> np.ndarray:
        """Adds up the leaves that each row reaches. A few trees at a time stay in the processor's cache."""
        nodes = self._nodes
        sums = np.zeros(len(x) * self.width)
        for trees in chunks(len(nodes.roots), len(x), VISITS):
            roots = nodes.roots[trees]
            rows = np.tile(np.arange(len(x)), len(roots))
            leaves = self._walk(x.ravel(), roots.repeat(len(x)), rows * x.shape[1])
            # For each visit: the end of its leaf's values, how many of them are left, and its row's start in `sums`.
            places, left, rows = nodes.ends.take(leaves), self.sizes.take(leaves), rows * self.width
            while len(places):  # one value of each leaf at a time
                if not left.all():
                    more = np.flatnonzero(left)
                    places, left, rows = places.take(more), left.take(more), rows.take(more)
                places, left = places - 1, left - 1
                sums += np.bincount(rows + self.classes.take(places), self.values.take(places), len(sums))
        return sums.reshape(len(x), self.width)

    def _walk(self, cells: np.ndarray, node: np.ndarray, row_start: np.ndarray) -> np.ndarray:
        """Returns the leaf that each visit ends in. `cells` is the flat input, and `node` where each visit starts."""
        _, feature, threshold, children, _ = self._nodes
        reached = np.empty_like(node)
        active = np.arange(len(node))
        while len(node):
            for _ in range(STRIDE):
                goes_right = cells.take(row_start + feature.take(node)) > threshold.take(node)
                node = children.take(2 * node + goes_right)
            reached[active] = node
            inner = np.flatnonzero(node >= len(self.sizes))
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
