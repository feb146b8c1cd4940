"""Splits the examples into training, validation and test sets: stratified, seeded, and steady when data is added.

Examples that must stay together, copies and members of one group, form a unit. Units stand in a queue, ordered by a
hash of the seed and their keys. Each set has a quota for every class, and takes the first units that fit it: the test
set first and validation next, or one test fold after another. A new example therefore shifts a boundary a little,
instead of reshuffling everything. Examples that have an order are cut by `stretches` instead.
"""

import hashlib
from collections import Counter

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from steadfit.data.stratify import Units, deal_folds, example_count, hold_out
from steadfit.data.stretches import cut_latest, cut_series
from steadfit.errors import SettingError, UserError
from steadfit.schema.dataset import DatasetSettings, SplitSettings
from steadfit.schema.processed import SPLITS
from steadfit.sources.examples import LEFT_OUT, TEST, TRAIN, VAL, Examples

SPLIT_WORDS = {VAL: "validation", TEST: "test"}

DEFAULT_FOLDS = [5, 4, 3, 1]  # two folds would train on far fewer examples than one split does
SMALL_TABLE, SMALL_IMAGE_SET = 10_000, 2_000  # below these, one test split is too small to tell models apart


def fold_counts(examples: Examples, settings: SplitSettings) -> list[int]:
    """The numbers of folds to try, the best first."""
    if settings.folds != "auto":
        return [settings.folds]
    small = len(examples.names) < (SMALL_TABLE if examples.is_table else SMALL_IMAGE_SET)
    return DEFAULT_FOLDS if small and not {"val", "test"} & set(examples.given or []) else [1]


def unit_numbers(examples: Examples) -> np.ndarray:
    if not examples.groups:
        return examples.copies
    return join(examples.copies, pd.factorize(pd.Series(examples.groups))[0])


def given_splits(examples: Examples) -> np.ndarray:
    if not examples.given:
        return np.full(len(examples.names), TRAIN)
    return np.array([SPLITS.index(name or "train") for name in examples.given])


def assign_folds(examples: Examples, y: np.ndarray, settings: DatasetSettings, count: int) -> np.ndarray:
    """(folds, examples): each example's index into SPLITS in each fold, or LEFT_OUT."""
    units, given = unit_numbers(examples), given_splits(examples)
    # Between splits that the user chose, such as earlier and later rows, a returning customer is normal.
    unshared = examples.copies if examples.automatic_groups else units
    if not settings.source.public:  # a public set stays whole, so that its scores compare with published ones
        given = drop_shared(given, unshared)
    _check_classes(examples.labels, y, given)
    _check_settings(settings.split, count, given)

    if examples.order is None and count == 1:
        folds = cut(given, y, units, examples.keys, settings.split)[None]
    elif examples.order is None:
        folds = cut_folds(y, units, examples.keys, settings.split, count)
    elif settings.split.by:
        folds = _cut_by_time(given, y, examples.order, unshared, settings.split)[None]
    else:
        folds = cut_series(given, y, examples.order, settings.split, count)
    if count == 1:
        goal, need = "a {} split", "three: one to train on, one to validate and one to test."
    else:
        goal, need = f"the {{}} sets of {count} folds", "three, and better one for each fold. Ask for fewer folds."
    if examples.equal_inputs is not None:
        folds = np.array([drop_shared(split, examples.equal_inputs) for split in folds])
    for split, word in reversed(SPLIT_WORDS.items()):
        if not (folds == split).any(axis=1).all():
            raise SettingError(
                f"has too few {'groups' if examples.groups else 'distinct examples'} ({len(np.unique(units)):,}) "
                f"to fill {goal.format(word)}. Each class needs at least {need}"
            )
    if count > 1 and not all(len(np.unique(y[split == TRAIN])) > 1 for split in folds):
        raise SettingError("leaves a fold with fewer than two classes to train on. Set `folds: 1`.", "split.folds")
    return folds


def _cut_by_time(
    given: np.ndarray, y: np.ndarray, order: np.ndarray, units: np.ndarray, settings: SplitSettings
) -> np.ndarray:
    split = cut_latest(given, order, settings)
    if VAL not in split or TEST not in split:
        raise SettingError(
            f'names "{settings.by}", which has too few different values for training, validation and test to have '
            "one each. Name a finer column.",
            "split.by",
        )
    if len(np.unique(y[split == TRAIN])) < 2:
        raise SettingError("leaves only one class in the earliest rows, which are for training. Remove it.", "split.by")
    split = drop_shared(split, units)
    if VAL not in split or len(np.unique(y[split == TRAIN])) < 2:
        raise SettingError(
            "leaves too little to train and validate on, once the rows whose group or copy comes back in a later "
            "split are left out. If the model will meet the same groups again, remove `group`.",
            "split.by",
        )
    return split


def _check_classes(labels: list[str], y: np.ndarray, given: np.ndarray) -> None:
    def classes(split: int) -> set[str]:
        rows = np.flatnonzero(given == split)
        return {labels[row] for row in rows[np.unique(y[rows], return_index=True)[1]]}

    if len(learnt := classes(TRAIN)) < 2:
        found = f'only the class "{learnt.pop()}"' if learnt else "no examples that the other splits lack"
        raise UserError(f"the training data has {found}. A classifier needs at least two classes.")
    for split, word in SPLIT_WORDS.items():
        if (scored := classes(split)) and not scored & learnt:
            names = f'"{min(scored)}" and "{min(learnt)}"'
            raise UserError(f"the {word} and training data share no class; see {names}. Name them alike.")


def _check_settings(settings: SplitSettings, count: int, given: np.ndarray) -> None:
    if count > 1 and given.max() > TRAIN:
        raise SettingError(
            f"cannot be used, because the source has a {SPLIT_WORDS[given.max()]} split of its own. "
            "Remove `folds`, or merge the source's splits into one.",
            "split.folds",
        )
    available = int((given == TRAIN).sum())
    shares = {VAL: settings.val, TEST: settings.test if count == 1 else 1 / count}
    asked = sum(example_count(share, available) for split, share in shares.items() if split not in given)
    if asked >= available:
        raise SettingError(f"asks for {asked:,} of {available:,} examples. Ask for fewer.", "split")


def join(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Unit numbers, such that examples which share a number in either array are in one unit."""
    nodes = first.max() + second.max() + 2
    links = coo_array((np.ones(len(first), bool), (first, second + first.max() + 1)), shape=(nodes, nodes))
    return connected_components(links, directed=False)[1][first]


def drop_shared(split: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Keeps a unit that several splits share only in the last of them, so that none leaks into the scores."""
    latest = np.zeros(units.max() + 1, split.dtype)
    np.maximum.at(latest, units, split)
    return np.where(split < latest[units], LEFT_OUT, split)


def cut(split: np.ndarray, y: np.ndarray, units: np.ndarray, keys: list[str], settings: SplitSettings) -> np.ndarray:
    """`split` with those of validation and test that it lacks cut from its training examples."""
    pool = np.flatnonzero(split == TRAIN)
    position = _queue_positions(units[pool], [keys[row] for row in pool.tolist()], settings.seed)
    queue = Units(position, y[pool])
    split_of = np.full(len(queue), TRAIN)
    if TEST not in split:
        split_of[hold_out(queue, split_of == TRAIN, settings.test, leave_units=1 + (VAL not in split))] = TEST
    if VAL not in split:
        split_of[hold_out(queue, split_of == TRAIN, settings.val)] = VAL
    split = split.copy()
    split[pool] = split_of[position]
    return split


def cut_folds(y: np.ndarray, units: np.ndarray, keys: list[str], settings: SplitSettings, count: int) -> np.ndarray:
    """(folds, examples). Each example is tested in one fold. Validation starts with the next fold's test examples."""
    position = _queue_positions(units, keys, settings.seed)
    queue = Units(position, y)
    fold_of = deal_folds(queue, count)
    folds = np.full((count, len(queue)), TRAIN, np.int8)
    for fold, split_of in enumerate(folds):
        split_of[fold_of == fold] = TEST
        split_of[hold_out(queue, fold_of != fold, settings.val, turn=(fold_of - fold) % count)] = VAL
    return folds[:, position]


def _queue_positions(units: np.ndarray, keys: list[str], seed: int) -> np.ndarray:
    """Where each example's unit stands in the queue. The order depends only on the seed and each unit's least key."""
    unit_of = np.unique(units, return_inverse=True)[1]
    least = [""] * (unit_of.max() + 1)
    for unit, key in zip(unit_of.tolist(), keys, strict=True):
        if not least[unit] or key < least[unit]:
            least[unit] = key
    hashes = bytearray()
    seen: Counter[str] = Counter()
    for key in least:
        seen[key] = repeat = seen.get(key, 0) + 1  # equal rows that are not copies are separate units with one key
        hashes += hashlib.sha256(f"{seed} {key} {repeat}".encode()).digest()[:8]
    return np.frombuffer(hashes, ">u8").argsort().argsort()[unit_of]
