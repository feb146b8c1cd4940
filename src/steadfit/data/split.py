"""Splits the examples into training, validation and test sets: stratified, seeded, and steady when data is added.

Examples that must stay together, copies and members of one group, form a unit. Units stand in a queue, ordered by a
hash of the seed and their keys. Each set has a quota for every stratum, and takes the first units that fit it: the test
set first and validation next, or one test fold after another. A new example therefore shifts a boundary a little,
instead of reshuffling everything. Examples that have an `order`, such as that of time, are cut into stretches instead.

The task gives the `strata`: a number for each example, such as its class. With several labels, `strata` has a column
for each label, and an example counts for every label that it has.
"""

import hashlib
import math
from collections import Counter
from functools import reduce

import numpy as np
import pandas as pd

from steadfit.data.examples import LEFT_OUT, TEST, TRAIN, VAL, Examples, named_in
from steadfit.data.stratify import Units, deal_folds, example_count, hold_out
from steadfit.errors import SettingError, suggest
from steadfit.inputs.table.names import quoted
from steadfit.schema.base import as_list
from steadfit.schema.dataset import DatasetSettings, SplitSettings
from steadfit.schema.processed import SPLITS, Finding
from steadfit.targets import join

SPLIT_WORDS = {VAL: "validation", TEST: "test"}

DEFAULT_FOLDS = [5, 4, 3, 1]  # two folds would train on far fewer examples than one split does

# The intervals count stretches as their sample. Long ones are nearly independent, and many give a steady variance.
STRETCHES_IN_ALL_FOLDS, STRETCHES_IN_ONE_SPLIT = 25, 10


def fold_counts(examples: Examples, settings: SplitSettings) -> list[int]:
    """The numbers of folds to try, the best first."""
    if settings.folds != "auto":
        return [settings.folds]
    small = len(examples.rows) < examples.inputs.few
    return DEFAULT_FOLDS if small and given_splits(examples).max() == TRAIN else [1]


def _units(examples: Examples) -> np.ndarray:
    """A number for each example, which its copies and the members of its group share."""
    copies = examples.rows["copies"].to_numpy()
    return join(copies, pd.factorize(examples.rows["group"])[0]) if "group" in examples.rows else copies


def folds_for_unlabelled(examples: Examples, folds: np.ndarray, ties: list[np.ndarray]) -> np.ndarray:
    """(folds, unlabelled examples): whether the fold holds out no copy of each, and no member of its group."""
    labelled = _units(examples)
    units = reduce(join, ties, np.r_[labelled, labelled.max() + 1 + np.arange(len(ties[0]) - len(labelled))])
    return np.array([~np.isin(units[len(labelled) :], units[: len(labelled)][split > TRAIN]) for split in folds])


def given_splits(examples: Examples) -> np.ndarray:
    """Each example's split in the source. It is TRAIN for all, if the source has no splits."""
    if "split" not in examples.rows:
        return np.full(len(examples.rows), TRAIN)
    return pd.Index(SPLITS).get_indexer(pd.Index(examples.rows["split"]))


def unshared_splits(examples: Examples, settings: DatasetSettings) -> np.ndarray:
    """`given_splits`, with LEFT_OUT for each example that has a copy or its group in a later split."""
    if settings.source.public:  # it stays whole, so that its scores compare with published ones
        return given_splits(examples)
    return drop_shared(given_splits(examples), _unshared_units(examples))


def _unshared_units(examples: Examples) -> np.ndarray:
    """The units that no two given splits may share. An automatic group, such as a customer, may return."""
    return examples.rows["copies"].to_numpy() if examples.automatic_groups else _units(examples)


def assign_folds(
    examples: Examples, given: np.ndarray, strata: np.ndarray, settings: SplitSettings, count: int
) -> np.ndarray:
    """(folds, examples): each example's index into SPLITS in each fold, or LEFT_OUT. `given` is `unshared_splits`."""
    _check_settings(settings, count, given)
    units, keys, order = _units(examples), examples.rows["key"].tolist(), examples.column("order")
    if order is None and count == 1:
        folds = cut(given, strata, units, keys, settings)[None]
    elif order is None:
        folds = cut_folds(strata, units, keys, settings, count)
    elif settings.by:
        folds = _cut_by_time(given, strata, order, _unshared_units(examples), settings)[None]
    else:
        one_each = np.zeros(len(strata), int) if examples.form == "labels" else strata
        folds = _cut_series(given, one_each, order, settings, count)
    if count == 1:
        goal, need = "a {} split", "three: one to train on, one to validate and one to test."
    else:
        goal, need = f"the {{}} sets of {count} folds", "three, and better one for each fold. Ask for fewer folds."
    equal = examples.column("equal_inputs")
    if equal is not None:
        folds = np.array([drop_shared(split, equal) for split in folds])
    for split, word in reversed(SPLIT_WORDS.items()):
        if not (folds == split).any(axis=1).all():
            kind = "groups" if "group" in examples.rows else "distinct examples"
            raise SettingError(
                f"has too few {kind} ({len(np.unique(units)):,}) "
                f"to fill {goal.format(word)}. Each class needs at least {need}"
            )
    return folds


def _cut_by_time(
    given: np.ndarray, strata: np.ndarray, order: np.ndarray, units: np.ndarray, settings: SplitSettings
) -> np.ndarray:
    split = _cut_latest(given, order, settings)
    if VAL not in split or TEST not in split:
        raise SettingError(
            f"names {quoted(as_list(settings.by))}, with too few different values for training, validation and test "
            "to have one each. Name a finer column.",
            "split.by",
        )
    if _are_equal(strata[split == TRAIN]):
        raise SettingError("leaves only one class in the earliest rows, which are for training. Remove it.", "split.by")
    split = drop_shared(split, units)
    if VAL not in split or _are_equal(strata[split == TRAIN]):
        raise SettingError(
            "leaves too little to train and validate on, once the rows whose group or copy comes back in a later "
            "split are left out. If the model will meet the same groups again, remove `group`.",
            "split.by",
        )
    return split


def _are_equal(strata: np.ndarray) -> bool:
    return bool((strata == strata[:1]).all())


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


def drop_shared(split: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Keeps a unit that several splits share only in the last of them, so that none leaks into the scores."""
    latest = np.zeros(units.max() + 1, split.dtype)
    np.maximum.at(latest, units, split)
    return np.where(split < latest[units], LEFT_OUT, split)


def cut(
    split: np.ndarray, strata: np.ndarray, units: np.ndarray, keys: list[str], settings: SplitSettings
) -> np.ndarray:
    """`split`, with any missing validation or test set taken from its training examples."""
    pool = np.flatnonzero(split == TRAIN)
    position = _queue_positions(units[pool], [keys[row] for row in pool.tolist()], settings.seed)
    queue = Units(position, strata[pool])
    split_of = np.full(len(queue), TRAIN)
    if TEST not in split:
        split_of[hold_out(queue, split_of == TRAIN, settings.test, leave_units=1 + (VAL not in split))] = TEST
    if VAL not in split:
        split_of[hold_out(queue, split_of == TRAIN, settings.val)] = VAL
    split = split.copy()
    split[pool] = split_of[position]
    return split


def cut_folds(
    strata: np.ndarray, units: np.ndarray, keys: list[str], settings: SplitSettings, count: int
) -> np.ndarray:
    """(folds, examples). Each example is tested in one fold. Validation starts with the next fold's test examples."""
    position = _queue_positions(units, keys, settings.seed)
    queue = Units(position, strata)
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
        seen[key] += 1  # equal rows that are not copies are separate units with one key
        hashes += hashlib.sha256(f"{seed} {key} {seen[key]}".encode()).digest()[:8]
    return np.frombuffer(hashes, ">u8").argsort().argsort()[unit_of]


def excluded_rows(exclude: list[str], names: list[str]) -> np.ndarray:
    """Whether each example is excluded."""
    excluded = np.zeros(len(names), bool)
    for entry, row in named_in(exclude, names).items():
        if row is None:
            otherwise = f'Write each name as predictions.csv does, in quotation marks, such as "{names[0]}".'
            raise SettingError(f'names "{entry}", which is no example. {suggest(entry, names, otherwise)}', "exclude")
        excluded[row] = True
    return excluded


def leave_out(examples: Examples, folds: np.ndarray, excluded: np.ndarray) -> tuple[Examples, np.ndarray]:
    """Returns the examples that are not excluded, and their folds."""
    finding = _exclusion_finding(examples, folds, excluded)
    kept = np.flatnonzero(~excluded)
    for split, word in ({TRAIN: "training"} | SPLIT_WORDS).items():
        if not (folds[:, kept] == split).any(axis=1).all():
            where = " in one of the folds" if len(folds) > 1 else ""
            raise SettingError(f"leaves no {word} example{where}. Exclude fewer.", "exclude")
    examples = examples.take(kept).noting([finding])
    return examples, _bring_back(examples, folds[:, kept])


def _bring_back(examples: Examples, folds: np.ndarray) -> np.ndarray:
    """Returns to its split each example that was left out only for a copy that is now excluded."""
    if "order" in examples.rows:  # its stretch is no longer known
        return folds
    units, given = _units(examples), given_splits(examples)
    if "equal_inputs" in examples.rows:
        units = join(units, examples.rows["equal_inputs"].to_numpy())
    returned = [drop_shared(np.where(split == LEFT_OUT, given, split), units) for split in folds]
    return np.where(folds == LEFT_OUT, returned, folds)


def _exclusion_finding(examples: Examples, folds: np.ndarray, excluded: np.ndarray) -> Finding:
    names = examples.rows["name"][excluded].tolist()
    tested = int((folds[:, excluded] == TEST).any(axis=0).sum())
    noun = "example" if len(names) == 1 else "examples"
    message = (
        f"`exclude` leaves out {len(names):,} {noun}, of which {tested:,} would have been "
        "tested. Dropping hard test examples flatters the score."
    )
    return Finding(kind="excluded", level="note", message=message, items=names, beside_scores=True)


def _cut_latest(split: np.ndarray, order: np.ndarray, settings: SplitSettings) -> np.ndarray:
    """`split`, with any missing validation or test set taken from the latest training examples."""
    total = int((split == TRAIN).sum())
    missing = [(part, share) for part, share in ((TEST, settings.test), (VAL, settings.val)) if part not in split]
    for index, (part, share) in enumerate(missing):
        levels, counts = np.unique(order[split == TRAIN], return_counts=True)
        spared = len(missing) - index  # one level for training, and one for each split that is still to be cut
        if len(levels) > spared:
            sizes = counts[::-1].cumsum()[::-1]  # of the split, if it began at each level
            start = spared + np.abs(sizes[spared:] - example_count(share, total)).argmin()
            split = np.where((split == TRAIN) & (order >= levels[start]), part, split)
    return split


def _cut_series(
    given: np.ndarray, strata: np.ndarray, order: np.ndarray, settings: SplitSettings, count: int
) -> np.ndarray:
    """(folds, examples): unbroken stretches. Where one stratum follows another, each is cut apart from the others."""
    pool = np.flatnonzero(given == TRAIN)

    def cut_within(parts: np.ndarray) -> np.ndarray:
        progress = np.zeros(len(strata))
        progress[pool] = _progress(order[pool], parts)
        if count == 1:
            return _cut_latest(given, progress, settings)[None]
        fold = np.arange(count)[:, None]
        # Validation is the stretch after the test fold. After the last fold, it is the start of the series.
        after = (progress - (fold + 1) / count) % 1
        val = after < example_count(settings.val, len(strata)) / len(strata)
        return np.select([(progress * count).astype(int) == fold, val], [TEST, VAL], TRAIN)

    _, first, level_of = np.unique(order[pool], return_index=True, return_inverse=True)
    in_order = strata[pool][first]
    folds = cut_within(np.zeros(len(pool), int))
    is_sorted = np.count_nonzero(np.diff(in_order)) < 2 * len(np.unique(in_order))
    if is_sorted or any(len(np.unique(strata[split == TRAIN])) < 2 for split in folds):
        return cut_within(in_order[level_of])
    return folds


def stretch_numbers(folds: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Numbers each example's stretch. Each fold's test set, or each set of a single split, is cut into several."""
    each = STRETCHES_IN_ONE_SPLIT if len(folds) == 1 else math.ceil(STRETCHES_IN_ALL_FOLDS / len(folds))
    part = folds[0] if len(folds) == 1 else folds.argmax(axis=0)
    return part.astype(int) * each + (_progress(order, part) * each).astype(int)


def _progress(order: np.ndarray, parts: np.ndarray) -> np.ndarray:
    """How far along its part each example lies, between 0 and 1."""
    rank = pd.Series(order).groupby(parts).rank(method="dense")
    return ((rank - 0.5) / rank.groupby(parts).transform("max")).to_numpy()
