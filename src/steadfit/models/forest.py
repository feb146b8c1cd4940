"""A random forest together with extra trees, from scikit-learn."""

import warnings
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from pydantic import Field

from steadfit.imports import scipy
from steadfit.inputs.batch import Arrays
from steadfit.models.flat import FlatArguments, Rows, Share, flat_kind
from steadfit.models.trees import Tree, Trees, pack, with_directions
from steadfit.schema.base import Count
from steadfit.schema.run import Range

MAX_LEAVES = 2048  # of a tree in a forest, which bounds a model's size
FOREST_ROWS = 40_000  # that one tree is given, at most, which bounds the time
FOREST_VALUES = 2**22  # leaves times classes that are grown at once. scikit-learn keeps a number for each.
MIXTURES, LABEL_TREES = 16, 5  # of the labels, and the trees that are grown on one set of them
DISCRIMINANTS, DISCRIMINANT_INPUTS, SHRINKAGE = 10, 500, 0.2  # the first two at most
FLOOR_SHARE = 0.03  # of a label's own share of the examples


class ForestSettings(FlatArguments):
    trees: Count
    extra_trees: float = Field(ge=0, le=1, strict=True)  # the share of the trees whose cuts are drawn at random
    features: Share | Literal["sqrt"]  # tried at each cut
    min_leaf: Count


def fit_forest(rows: Rows, seed: int, trees: int, extra_trees: float, features: float | str, min_leaf: int) -> Arrays:
    from sklearn import ensemble

    of_classes = rows.loss == "log_loss"
    kinds = (ensemble.RandomForestClassifier, ensemble.ExtraTreesClassifier)
    kinds = kinds if of_classes else (ensemble.RandomForestRegressor, ensemble.ExtraTreesRegressor)
    extra, size = round(trees * extra_trees), min(len(rows.y), FOREST_ROWS)
    options: dict[str, Any] = {"criterion": "log_loss" if of_classes else "squared_error", "max_features": features}
    options |= {"max_leaf_nodes": MAX_LEAVES, "min_samples_leaf": max(min_leaf, size // (4 * MAX_LEAVES))}
    options |= {"bootstrap": True, "max_samples": size} if size < len(rows.y) else {}
    grown, at_once = [], max(1, FOREST_VALUES // (min(size, MAX_LEAVES) * rows.width))
    labels = scipy.sparse.csr_array(rows.y, dtype=float) if rows.loss == "labels" else None
    at_once, random = at_once if labels is None else LABEL_TREES, np.random.default_rng(seed)
    directions = _discriminants(rows) if of_classes and rows.x.shape[1] <= DISCRIMINANT_INPUTS else None
    x, more = with_directions(rows.x, directions), {} if directions is None else {"directions": directions}
    for kind, count in zip(kinds, (trees - extra, extra), strict=True):
        options["random_state"] = np.random.RandomState(seed)  # which goes on from one part to the next
        for start in range(0, count, at_once):
            with warnings.catch_warnings(action="ignore"):  # with many classes, scikit-learn suspects a regression task
                forest = kind(min(at_once, count - start), **options)
                forest.fit(x, rows.y if labels is None else _mixtures(labels, random))
            for tree in (own.tree_ for own in forest.estimators_):
                values = _class_shares(tree, forest, rows) if labels is None else _label_shares(tree, x, labels)
                values.data /= trees
                grown.append(_from_scikit_learn(tree, values))
    if labels is not None:
        more["floor"] = (FLOOR_SHARE * (labels.mean(axis=0) + 1 / size)).astype(np.float32)
    return pack(grown) | more


def _discriminants(rows: Rows) -> np.ndarray:
    """Fisher's directions, which part the classes best. A tree can only draw a staircase along a slanted boundary."""
    x = rows.x.astype(float)
    spread = np.where(((x == 0) | (x == 1)).all(axis=0), 1, x.std(axis=0)) + 1e-12
    x, members = (x - x.mean(axis=0)) / spread, scipy.sparse.eye_array(rows.width, format="csr")[rows.y]
    means = (members.T @ x / members.sum(axis=0).clip(min=1)[:, None])[rows.y]
    within, between = ((own.T @ own) / len(x) for own in (x - means, means))
    within = (1 - SHRINKAGE) * within + (SHRINKAGE * within.diagonal().mean() + 1e-6) * np.eye(len(within))
    best = scipy.linalg.eigh(between, within)[1][:, ::-1][:, : min(rows.width - 1, DISCRIMINANTS)]
    return np.ascontiguousarray(np.where(np.ptp(rows.x, axis=0)[:, None], best / spread[:, None], 0))


def _mixtures(labels: Any, random: np.random.Generator) -> np.ndarray:
    """A few random mixtures of many labels find cuts as well as they all do (Joly, Geurts and Wehenkel)."""
    return labels.toarray() if labels.shape[1] <= MIXTURES else labels @ random.normal(size=(labels.shape[1], MIXTURES))


def _class_shares(tree: Any, forest: Any, rows: Rows) -> Any:
    shares, classes = tree.value[tree.children_left < 0, 0], getattr(forest, "classes_", np.zeros(1, int))
    leaves, places = np.nonzero(shares)
    starts = np.searchsorted(leaves, np.arange(len(shares) + 1))
    return scipy.sparse.csr_array((shares[leaves, places], classes[places], starts), (len(shares), rows.width))


def _label_shares(tree: Any, x: np.ndarray, labels: Any) -> Any:
    sizes = np.bincount(leaf := np.unique(tree.apply(x), return_inverse=True)[1])
    return scipy.sparse.csr_array((1 / sizes[leaf], (leaf, np.arange(len(x))))) @ labels


def _from_scikit_learn(tree: Any, values: Any) -> Tree:
    inner = tree.children_left >= 0
    number = np.where(inner, inner.cumsum() - 1, -(~inner).cumsum())
    children = number[np.stack([tree.children_left[inner], tree.children_right[inner]], axis=1)]
    return Tree(tree.feature[inner], tree.threshold[inner], children, values)


KIND = flat_kind(
    "forest",
    ForestSettings,
    fit_forest,
    lambda arrays, width: Trees(width > 1, width, **arrays),
    search={"model.features": Range(low=0.05, high=1.0), "model.min_leaf": Range(low=1, high=30, log=True)},
    shares=3,
    trial=lambda arguments: arguments | {"trees": -(-arguments["trees"] // 2)},
)
KIND = replace(KIND, shares_for_numbers=1)
