"""Fits the models that are not networks, each on one thread, and turns them into plain arrays.

On macOS LightGBM runs in a process of its own, which imports this file. So it must not import torch.
"""

import multiprocessing
import signal
import sys
import warnings
from concurrent.futures import Executor, ProcessPoolExecutor
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, eye_array
from threadpoolctl import threadpool_limits

from steadfit.errors import UserError
from steadfit.machine import end_with_parent
from steadfit.models.trees import Tree, boosted_leaves, pack

UNSEEN_LOGIT = -30.0  # of a class with no training example
MAX_LEAVES = 2048  # of a tree in a forest, which bounds a model's size
FOREST_ROWS = 40_000  # that one tree is given, at most, which bounds the time
FOREST_VALUES = 2**22  # leaves times classes that are grown at once. scikit-learn keeps a number for each.
MAX_BOOSTED_TREES = 20_000  # a round has one for each class
MIN_BAG = 20  # rows that a boosted tree expects to be given. LightGBM fails if it draws none.
APART_FROM_TORCH = sys.platform == "darwin"  # there each brings its own OpenMP, and together they crash


class Rows(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    x_val: np.ndarray
    y_val: np.ndarray
    num_classes: int


def fit_logistic(rows: Rows, seed: int, c: float) -> dict[str, np.ndarray]:
    from sklearn.linear_model import LogisticRegression

    mean, deviation = rows.x.mean(0, dtype=float), rows.x.std(0, dtype=float)
    # A yes/no column is only centred: dividing by its deviation would make a rare category huge.
    deviation[(deviation == 0) | ((rows.x == 0) | (rows.x == 1)).all(0)] = 1
    mean, deviation = mean.astype(np.float32), deviation.astype(np.float32)
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):  # close to the optimum is close enough
        fitted = LogisticRegression(C=c, max_iter=300).fit((rows.x - mean) / deviation, rows.y)
    weights, bias = (
        np.zeros((rows.num_classes, len(mean)), np.float32),
        np.full(rows.num_classes, UNSEEN_LOGIT, np.float32),
    )
    halves = np.array([-0.5, 0.5]) if len(fitted.classes_) == 2 else np.ones(1)  # two classes share one logit
    weights[fitted.classes_], bias[fitted.classes_] = halves[:, None] * fitted.coef_, halves * fitted.intercept_
    return {"mean": mean, "deviation": deviation, "weights": weights, "bias": bias}


def fit_forest(
    rows: Rows, seed: int, trees: int, extra_trees: float, features: float | str, min_leaf: int
) -> dict[str, np.ndarray]:
    from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier

    extra, size = round(trees * extra_trees), min(len(rows.y), FOREST_ROWS)
    options: dict[str, Any] = {"criterion": "log_loss", "max_features": features}
    options |= {"max_leaf_nodes": MAX_LEAVES, "min_samples_leaf": max(min_leaf, size // (4 * MAX_LEAVES))}
    options |= {"bootstrap": True, "max_samples": size} if size < len(rows.y) else {}
    grown, at_once = [], max(1, FOREST_VALUES // (min(size, MAX_LEAVES) * rows.num_classes))
    for kind, count in ((RandomForestClassifier, trees - extra), (ExtraTreesClassifier, extra)):
        options["random_state"] = np.random.RandomState(seed)  # which goes on from one part to the next
        for start in range(0, count, at_once):
            with warnings.catch_warnings(action="ignore"):  # with many classes, scikit-learn suspects a regression task
                forest = kind(min(at_once, count - start), **options).fit(rows.x, rows.y)
            shares = eye_array(rows.num_classes, format="csr")[forest.classes_] / trees
            grown += [_from_scikit_learn(tree.tree_, shares) for tree in forest.estimators_]
    return pack(grown)


def _from_scikit_learn(tree: Any, shares: csr_array) -> Tree:
    inner = tree.children_left >= 0
    number = np.where(inner, inner.cumsum() - 1, -(~inner).cumsum())
    children = number[np.stack([tree.children_left[inner], tree.children_right[inner]], axis=1)]
    return Tree(tree.feature[inner], tree.threshold[inner], children, csr_array(tree.value[~inner, 0]) @ shares)


def fit_boosting(rows: Rows, seed: int, **settings: Any) -> dict[str, np.ndarray]:
    return (
        _own_process().submit(_boost, rows, seed, settings).result()
        if APART_FROM_TORCH
        else _boost(rows, seed, settings)
    )


@cache
def _own_process() -> Executor:
    at_once = signal.SIG_DFL  # and with no traceback
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), partial(end_with_parent, on_ctrl_c=at_once))


def _boost(rows: Rows, seed: int, settings: dict[str, Any]) -> dict[str, np.ndarray]:
    try:
        import lightgbm
    except OSError as error:
        way_out = "Install OpenMP: `brew install libomp` on macOS, or `apt install libgomp1` on Debian."
        raise UserError(f"LightGBM cannot be loaded: {str(error).splitlines()[0]}. {way_out}") from None

    names = {"lr": "learning_rate", "leaves": "num_leaves", "min_leaf": "min_data_in_leaf", "l2": "lambda_l2"}
    names |= {"features": "feature_fraction_bynode", "patience": "early_stopping_round"}
    parameters = {theirs: settings[ours] for ours, theirs in names.items()}
    parameters |= (
        {"objective": "binary"} if rows.num_classes == 2 else {"objective": "multiclass", "num_class": rows.num_classes}
    )
    parameters["bagging_fraction"] = min(1, max(settings["subsample"], MIN_BAG / len(rows.y)))
    parameters |= {"bagging_freq": 1, "min_data_in_bin": 1, "use_missing": False, "seed": seed % 2**31}
    parameters |= {"num_threads": 1, "deterministic": True, "force_col_wise": True, "verbosity": -1}
    training = lightgbm.Dataset(rows.x, rows.y, params=parameters)
    rounds = min(settings["rounds"], max(1, MAX_BOOSTED_TREES // rows.num_classes)) if rows.num_classes > 2 else None
    validation = [training.create_valid(rows.x_val, rows.y_val)]
    booster = lightgbm.train(parameters, training, rounds or settings["rounds"], validation)
    blocks = booster.model_to_string().partition("end of trees")[0].split("\nTree=")[1:]  # up to the best round
    fields = (dict(line.split("=") for line in block.splitlines() if "=" in line) for block in blocks)
    return pack([_from_lightgbm(own, number, rows.num_classes) for number, own in enumerate(fields)])


def _from_lightgbm(fields: dict[str, str], number: int, num_classes: int) -> Tree:
    keys = ("split_feature", "threshold", "left_child", "right_child", "leaf_value")
    feature, threshold, left, right, values = (np.array(fields[key].split(), float) for key in keys)
    leaves = boosted_leaves(values, np.full(len(values), number), num_classes)
    return Tree(feature, threshold, np.stack([left, right], axis=1), leaves)
