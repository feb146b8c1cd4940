"""A dataset with only a share of its training examples. The others are in no split, so nothing is fitted on them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from steadfit.data.store import Store
from steadfit.inputs.batch import Batch
from steadfit.inputs.interface import hash_each
from steadfit.schema.processed import DatasetInfo
from steadfit.targets import join
from steadfit.tasks.registry import task_of

RECURRING = 0.05  # if this share of the validation examples equals a training example, examples repeat by nature


@dataclass(frozen=True, eq=False)
class Subset(Store):
    """The examples of another store, in other folds."""

    whole: Store
    other_folds: np.ndarray

    @classmethod
    def of(cls, store: Store, folds: np.ndarray) -> "Subset":
        return cls(store.folder, store, folds)

    @cached_property
    def info(self) -> DatasetInfo:
        return self.whole.info.model_copy(update={"folds": len(self.other_folds)})

    @cached_property
    def x(self) -> Batch:
        return self.whole.x

    @cached_property
    def folds(self) -> np.ndarray:
        return self.other_folds


def with_share(store: Store, share: float | None) -> Store:
    if share is None or share == 1:
        return store
    folds = store.folds.copy()
    units = units_of(store)
    for fold, splits in enumerate(folds):
        splits[store.rows("train", fold)[places(store, fold, units) >= share]] = -1
    return Subset.of(store, folds)


def units_of(store: Store) -> np.ndarray:
    """Returns each example's unit, which is taken or left whole: its group, joined with any equal examples."""
    groups = store.groups(np.arange(len(store.y)))
    equal = pd.factorize(hash_each(np.asarray(np.load(store.folder / "x.npy", mmap_mode="r"))))[0]
    by_nature = np.isin(equal[store.rows("val")], equal[store.rows("train")]).mean() >= RECURRING
    return groups if by_nature else join(groups, equal)


def places(store: Store, fold: int, units: np.ndarray, draw: int = 0) -> np.ndarray:
    """Returns a place from 0 to 1 for each training example of the fold. A share takes those whose place is below it.

    The units of each stratum are spread evenly over that range, in a random order that all folds have in common.
    """
    rows = store.rows("train", fold)
    random = np.random.default_rng(draw)
    turns = random.permutation(units.max() + 1)[units[rows]]  # each unit's position in that order
    strata = task_of(store.info).strata(store.y[rows])
    examples = pd.DataFrame({"turn": turns, "stratum": strata, "common": np.bincount(strata)[strata]})
    # A unit of several strata goes with its rarest.
    queue = examples.sort_values(["common", "stratum"]).groupby("turn")["stratum"].agg(["first", "size"])
    sizes = queue.groupby("first")["size"]
    offsets = random.random(strata.max() + 1)[queue["first"]]
    place = (sizes.cumsum() - (1 - offsets) * queue["size"]) / sizes.transform("sum")
    examples["place"] = place.loc[turns].to_numpy()
    earliest = turns[examples.groupby("stratum")["place"].idxmin()]  # so that no share lacks a class
    return np.where(np.isin(turns, earliest), 0, examples["place"])
