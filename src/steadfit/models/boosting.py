"""Gradient-boosted trees, from LightGBM. On macOS it runs in a separate process, so this must not import torch."""

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
from pydantic import Field

from steadfit.errors import UserError
from steadfit.inputs.batch import Arrays
from steadfit.machine import Send, Workers
from steadfit.models.flat import FlatArguments, Rows, Share, flat_kind
from steadfit.models.trees import Tree, Trees, boosted_leaves, leaves_of, pack
from steadfit.schema.base import Count
from steadfit.schema.run import Range

MAX_BOOSTED_TREES = 20_000  # a round has one for each class or label
# Where that limit cuts a label's rounds short, the learning rate is raised to `TOTAL_RATE / rounds`, up to `MAX_RATE`.
TOTAL_RATE, MAX_RATE = 5, 0.2
MIN_BAG = 20  # rows that a boosted tree expects to be given. LightGBM fails if it draws none.
OBJECTIVES: dict[str, dict[str, Any]] = {
    "log_loss": {"objective": "binary"},
    "labels": {"objective": "binary", "max_bin": 31},  # finer bins took thrice as long, for no gain
    "squared": {"objective": "l2"},
    "absolute": {"objective": "huber", "alpha": 0.1, "metric": "l1"},
    "poisson": {"objective": "poisson", "poisson_max_delta_step": 0.1},
    "gamma": {"objective": "gamma"},  # for the sizes of errors
}
PARAMETER_NAMES = {  # LightGBM's, by ours
    "lr": "learning_rate",
    "leaves": "num_leaves",
    "min_leaf": "min_data_in_leaf",
    "l2": "lambda_l2",
    "features": "feature_fraction_bynode",
    "patience": "early_stopping_round",
}
APART_FROM_TORCH = sys.platform == "darwin"  # there each brings a copy of OpenMP, and together they crash


class BoostingSettings(FlatArguments):
    rounds: Count  # at most
    patience: Count  # rounds without a lower validation loss
    lr: Share
    leaves: int = Field(ge=2, le=4096)
    min_leaf: Count
    features: Share  # tried at each cut
    subsample: Share  # of the rows, given to each tree
    l2: float = Field(ge=0, strict=True)


def fit_boosting(rows: Rows, seed: int, **settings: Any) -> Arrays:
    if not APART_FROM_TORCH:
        return _boost(rows, seed, settings)
    (arrays,) = _worker().run([partial(_boost, rows, seed, settings)])
    return arrays


@cache
def _worker() -> Workers:
    """One process serves all fits, and ends with this one."""
    return Workers(_call, 1, "spawn")


def _call(job: Callable[[], Any], send: Send) -> Any:
    return job()


def _boost(rows: Rows, seed: int, settings: dict[str, Any]) -> Arrays:
    try:
        import lightgbm
    except OSError as error:
        way_out = "Install OpenMP: `brew install libomp` on macOS, or `apt install libgomp1` on Debian."
        raise UserError(f"LightGBM cannot be loaded: {str(error).splitlines()[0]}. {way_out}") from None

    parameters = _parameters(rows, seed, settings)
    rounds = settings["rounds"]
    if rows.width > 2:
        rounds = min(rounds, max(1, MAX_BOOSTED_TREES // rows.width))

    def datasets(columns: Any, y: np.ndarray, y_val: np.ndarray) -> tuple[Any, Any]:
        training = lightgbm.Dataset(rows.x[:, columns], y, weight=rows.weights, params=parameters, free_raw_data=False)
        return training, training.create_valid(rows.x_val[:, columns], y_val, weight=rows.val_weights)

    def grow(training: Any, validation: Any) -> list[dict[str, Any]]:
        """Returns the trees up to the best round."""
        return lightgbm.train(parameters, training, rounds, [validation]).dump_model()["tree_info"]

    trees = []
    if rows.loss != "labels":
        for dumped in grow(*datasets(slice(None), rows.y, rows.y_val)):
            tree = _from_lightgbm(dumped)
            trees.append(tree._replace(values=boosted_leaves(tree.values, dumped["tree_index"], rows.width)))
        return pack(trees)

    if rounds < settings["rounds"]:
        parameters["learning_rate"] = max(settings["lr"], min(MAX_RATE, TOTAL_RATE / rounds))
    shared, per_label = rows.label_columns()
    for label, (y, y_val) in enumerate(zip(rows.y.T, rows.y_val.T, strict=True)):  # one model for each label
        columns = np.r_[shared, per_label[:, label]]
        if label == 0 or per_label.size:  # binning takes longer than a fit, so the same columns are binned only once
            training, validation = datasets(columns, y, y_val)
        for tree in map(_from_lightgbm, grow(training.set_label(y), validation.set_label(y_val))):
            trees.append(tree._replace(feature=columns[tree.feature], values=leaves_of(tree.values, label, rows.width)))
    return pack(trees)


def _parameters(rows: Rows, seed: int, settings: dict[str, Any]) -> dict[str, Any]:
    parameters = {theirs: settings[ours] for ours, theirs in PARAMETER_NAMES.items()} | OBJECTIVES[rows.loss]
    if rows.loss == "log_loss" and rows.width > 2:
        parameters |= {"objective": "multiclass", "num_class": rows.width}
    parameters["bagging_fraction"] = min(1, max(settings["subsample"], MIN_BAG / len(rows.y)))
    parameters |= {"bagging_freq": 1, "min_data_in_bin": 1, "use_missing": False, "seed": seed % 2**31}
    return parameters | {"num_threads": 1, "deterministic": True, "force_col_wise": True, "verbosity": -1}


def _from_lightgbm(dumped: dict[str, Any]) -> Tree:
    """Returns the tree with one value for each leaf. The caller says which output those add to."""

    def number(node: dict[str, Any]) -> int:
        return node["split_index"] if "split_index" in node else ~node.get("leaf_index", 0)

    splits = dumped["num_leaves"] - 1
    tree = Tree(np.zeros(splits, int), np.zeros(splits), np.zeros((splits, 2), int), np.zeros(splits + 1))
    waiting = [dumped["tree_structure"]]
    while waiting:
        node = waiting.pop()
        index = number(node)
        if index < 0:
            tree.values[~index] = node["leaf_value"]
            continue
        tree.feature[index] = node["split_feature"]
        tree.threshold[index] = node["threshold"]
        tree.children[index] = number(node["left_child"]), number(node["right_child"])
        waiting += [node["left_child"], node["right_child"]]
    return tree


KIND = flat_kind(
    "boosting",
    BoostingSettings,
    fit_boosting,
    lambda arrays, width: Trees(False, width, **arrays),
    search={
        "model.leaves": Range(low=3, high=128, log=True),
        "model.min_leaf": Range(low=1, high=100, log=True),
        "model.features": Range(low=0.1, high=1.0),
        "model.l2": Range(low=0.01, high=30.0, log=True),
    },
    shares=2,
    any_loss=True,
)
KIND = replace(KIND, budget="rounds")
