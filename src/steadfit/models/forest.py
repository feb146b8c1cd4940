"""A random forest together with extra trees, from scikit-learn."""

import math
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
from steadfit.weighting import with_mean_one

MAX_LEAVES = 2048  # of a tree in a forest, which bounds a model's size
FOREST_ROWS = 40_000  # that one tree is given, at most, which bounds the time
FOREST_VALUES = 2**22  # leaves times classes that are grown at once. scikit-learn keeps a number for each.
MIXTURES = 16  # with more labels than this, a tree learns that many random mixtures of them
LABEL_TREES = 5  # that are grown on one set of mixtures
MAX_DISCRIMINANTS = 10  # directions that the trees of classes may cut along, beside the inputs
DISCRIMINANT_INPUTS = 500  # a wider table gets no such directions
SHRINKAGE = 0.2  # of the classes' covariance, towards a sphere
FLOOR_SHARE = 0.03  # a label's probability is at least this part of how common it is


class ForestSettings(FlatArguments):
    trees: Count
    extra_trees: float = Field(ge=0, le=1, strict=True)  # the share of the trees whose cuts are drawn at random
    features: Share | Literal["sqrt"]  # tried at each cut
    min_leaf: Count


def fit_forest(rows: Rows, seed: int, trees: int, extra_trees: float, features: float | str, min_leaf: int) -> Arrays:
    from sklearn import ensemble

    of_classes = rows.loss == "log_loss"
    if of_classes:
        kinds = ensemble.RandomForestClassifier, ensemble.ExtraTreesClassifier
    else:
        kinds = ensemble.RandomForestRegressor, ensemble.ExtraTreesRegressor
    size = min(len(rows.y), FOREST_ROWS)
    options: dict[str, Any] = {"criterion": "log_loss" if of_classes else "squared_error", "max_features": features}
    options |= {"max_leaf_nodes": MAX_LEAVES, "min_samples_leaf": max(min_leaf, size // (4 * MAX_LEAVES))}
    if rows.weights is not None:  # else a light row would get a leaf to itself, and there count as much as any other
        options["min_weight_fraction_leaf"] = min(0.5, min_leaf / size)
    if size < len(rows.y):
        options |= {"bootstrap": True, "max_samples": size}

    arrays: Arrays = {}
    if of_classes and rows.x.shape[1] <= DISCRIMINANT_INPUTS:
        arrays["directions"] = _discriminants(rows)
    x = with_directions(rows.x, arrays.get("directions"))
    labels = None
    at_once = max(1, FOREST_VALUES // (min(size, MAX_LEAVES) * rows.width))
    if rows.loss == "labels":
        labels = scipy.sparse.csr_array(rows.y, dtype=float)
        at_once = LABEL_TREES
        arrays["floor"] = (FLOOR_SHARE * (labels.mean(axis=0) + 1 / size)).astype(np.float32)

    grown = []
    random = np.random.default_rng(seed)
    extra = round(trees * extra_trees)
    for kind, count in zip(kinds, (trees - extra, extra), strict=True):
        options["random_state"] = np.random.RandomState(seed)  # an object, so that each part draws new numbers
        for start in range(0, count, at_once):
            with warnings.catch_warnings(action="ignore"):  # with many classes, scikit-learn suspects a regression task
                forest = kind(min(at_once, count - start), **options)
                forest.fit(x, rows.y if labels is None else _mixtures(labels, random), rows.weights)
            for tree in (estimator.tree_ for estimator in forest.estimators_):
                values = _class_shares(tree, forest, rows) if labels is None else _label_shares(tree, x, labels, rows)
                values.data /= trees
                grown.append(_from_scikit_learn(tree, values))
    return pack(grown) | arrays


def _discriminants(rows: Rows) -> np.ndarray:
    """Returns the directions that part the classes best (Fisher). Without them, a slanted cut takes a staircase."""
    x = rows.x.astype(float)
    spread = np.where(((x == 0) | (x == 1)).all(axis=0), 1, x.std(axis=0)) + 1e-12
    x = (x - x.mean(axis=0)) / spread
    members = scipy.sparse.eye_array(rows.width, format="csr")[rows.y]  # (n, classes), one-hot
    means = (members.T @ x / members.sum(axis=0).clip(min=1)[:, None])[rows.y]  # of each example's class
    within, between = ((part.T @ part) / len(x) for part in (x - means, means))
    within = (1 - SHRINKAGE) * within + (SHRINKAGE * within.diagonal().mean() + 1e-6) * np.eye(len(within))
    best = scipy.linalg.eigh(between, within)[1][:, ::-1][:, : min(rows.width - 1, MAX_DISCRIMINANTS)]
    return np.ascontiguousarray(np.where(np.ptp(rows.x, axis=0)[:, None], best / spread[:, None], 0))


def _mixtures(labels: Any, random: np.random.Generator) -> np.ndarray:
    """A few random mixtures of many labels find cuts as well as they all do (Joly, Geurts and Wehenkel)."""
    return labels.toarray() if labels.shape[1] <= MIXTURES else labels @ random.normal(size=(labels.shape[1], MIXTURES))


def _class_shares(tree: Any, forest: Any, rows: Rows) -> Any:
    """Returns what each leaf says of each class, or of the number: sparse (leaves, outputs)."""
    shares = tree.value[tree.children_left < 0, 0]
    classes = getattr(forest, "classes_", np.zeros(1, int))
    leaves, places = np.nonzero(shares)
    starts = np.searchsorted(leaves, np.arange(len(shares) + 1))
    return scipy.sparse.csr_array((shares[leaves, places], classes[places], starts), (len(shares), rows.width))


def _label_shares(tree: Any, x: np.ndarray, labels: Any, rows: Rows) -> Any:
    """Returns the share of each leaf's training examples that has each label: sparse (leaves, labels)."""
    leaf = np.unique(tree.apply(x), return_inverse=True)[1]
    weights = with_mean_one(rows.weights, len(x))
    return scipy.sparse.csr_array((weights / np.bincount(leaf, weights)[leaf], (leaf, np.arange(len(x))))) @ labels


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
    trial=lambda arguments: arguments | {"trees": math.ceil(arguments["trees"] / 2)},
)
KIND = replace(KIND, shares_for_numbers=1, budget="trees")
