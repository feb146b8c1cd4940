"""Gradient-boosted trees, from LightGBM. On macOS that runs in a process of its own, so this must not import torch."""

import multiprocessing
import signal
import sys
from collections.abc import Callable
from concurrent.futures import Executor, ProcessPoolExecutor
from functools import cache, partial
from typing import Any

import numpy as np
from pydantic import Field

from steadfit.errors import UserError
from steadfit.inputs.batch import Arrays
from steadfit.machine import end_with_parent
from steadfit.models.flat import FlatArguments, Rows, Share, flat_kind
from steadfit.models.trees import Tree, Trees, boosted_leaves, leaves_of, pack
from steadfit.schema.base import Count
from steadfit.schema.run import Range

MAX_BOOSTED_TREES = 20_000  # a round has one for each class or label
FASTEST, ENOUGH = 0.2, 5  # a learning rate; and that times the rounds
MIN_BAG = 20  # rows that a boosted tree expects to be given. LightGBM fails if it draws none.
OBJECTIVES: dict[str, dict[str, Any]] = {
    "log_loss": {"objective": "binary"},
    "labels": {
        "objective": "binary",
        "max_bin": 31,
    },  # one model for each. Finer bins took thrice as long, for nothing.
    "squared": {"objective": "l2"},
    "absolute": {"objective": "huber", "alpha": 0.1, "metric": "l1"},
    "poisson": {"objective": "poisson", "poisson_max_delta_step": 0.1},
    "gamma": {"objective": "gamma"},  # for the sizes of errors
}
APART_FROM_TORCH = sys.platform == "darwin"  # there each brings its own OpenMP, and together they crash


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
    return (
        _own_process().submit(_boost, rows, seed, settings).result()
        if APART_FROM_TORCH
        else _boost(rows, seed, settings)
    )


@cache
def _own_process() -> Executor:
    at_once = signal.SIG_DFL  # and with no traceback
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), partial(end_with_parent, on_ctrl_c=at_once))


def _boost(rows: Rows, seed: int, settings: dict[str, Any]) -> Arrays:
    try:
        import lightgbm
    except OSError as error:
        way_out = "Install OpenMP: `brew install libomp` on macOS, or `apt install libgomp1` on Debian."
        raise UserError(f"LightGBM cannot be loaded: {str(error).splitlines()[0]}. {way_out}") from None

    names = {"lr": "learning_rate", "leaves": "num_leaves", "min_leaf": "min_data_in_leaf", "l2": "lambda_l2"}
    names |= {"features": "feature_fraction_bynode", "patience": "early_stopping_round"}
    parameters = {theirs: settings[ours] for ours, theirs in names.items()}
    parameters |= (
        {"objective": "multiclass", "num_class": rows.width}
        if rows.loss == "log_loss" and rows.width > 2
        else OBJECTIVES[rows.loss]
    )
    parameters["bagging_fraction"] = min(1, max(settings["subsample"], MIN_BAG / len(rows.y)))
    parameters |= {"bagging_freq": 1, "min_data_in_bin": 1, "use_missing": False, "seed": seed % 2**31}
    parameters |= {"num_threads": 1, "deterministic": True, "force_col_wise": True, "verbosity": -1}
    rounds = min(settings["rounds"], max(1, MAX_BOOSTED_TREES // rows.width)) if rows.width > 2 else settings["rounds"]

    def datasets(columns: Any, y: np.ndarray, y_val: np.ndarray) -> tuple[Any, Any]:
        training = lightgbm.Dataset(rows.x[:, columns], y, params=parameters, free_raw_data=False)
        return training, training.create_valid(rows.x_val[:, columns], y_val)

    def trees(training: Any, validation: Any) -> list[dict[str, Any]]:
        """Up to the best round."""
        return lightgbm.train(parameters, training, rounds, [validation]).dump_model()["tree_info"]

    if rows.loss != "labels":
        dumped = trees(*datasets(slice(None), rows.y, rows.y_val))
        leaves = partial(boosted_leaves, width=rows.width)
        return pack([_from_lightgbm(tree, partial(leaves, tree=tree["tree_index"])) for tree in dumped])
    # Where the limit on trees cuts the rounds short, each has to do more.
    parameters["learning_rate"] = max(settings["lr"], min(FASTEST, ENOUGH / rounds) * (rounds < settings["rounds"]))
    (shared, own), grown, pair = rows.label_columns(), [], None
    for label, (y, y_val) in enumerate(zip(rows.y.T, rows.y_val.T, strict=True)):
        columns = np.r_[shared, own[:, label]]
        pair = datasets(columns, y, y_val) if pair is None or own.size else pair  # binning takes longer than a fit
        for tree in trees(pair[0].set_label(y), pair[1].set_label(y_val)):
            found = _from_lightgbm(tree, partial(leaves_of, output=label, width=rows.width))
            grown.append(found._replace(feature=columns[found.feature.astype(int)]))
    return pack(grown)


def _from_lightgbm(tree: dict[str, Any], leaves: Callable[[np.ndarray], Any]) -> Tree:
    def number(node: dict[str, Any]) -> int:
        return node["split_index"] if "split_index" in node else ~node.get("leaf_index", 0)

    splits = tree["num_leaves"] - 1
    feature, threshold, children, values = (
        np.zeros(splits),
        np.zeros(splits),
        np.zeros((splits, 2)),
        np.zeros(splits + 1),
    )
    nodes = [tree["tree_structure"]]
    for node in nodes:
        if (index := number(node)) < 0:
            values[~index] = node["leaf_value"]
        else:
            nodes += (pair := [node["left_child"], node["right_child"]])
            feature[index], threshold[index], children[index] = (
                node["split_feature"],
                node["threshold"],
                [*map(number, pair)],
            )
    return Tree(feature, threshold, children, leaves(values))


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
