"""The findings that hold for any kind of data: copies, conflicting labels and the sizes of classes."""

import numpy as np

from steadfit.data.split import SPLIT_WORDS
from steadfit.schema.processed import DatasetInfo, Finding
from steadfit.sources.examples import LEFT_OUT, TRAIN, VAL, Examples

TINY_CLASS = 10  # training examples
UNEVEN_RATIO = 3  # between the largest and the smallest class
SEARCH_LIMITS = (
    "Other copies may be in two splits: the search finds rows only if they are equal, and misses images that are "
    "cropped, mirrored, rotated or among many versions. `group` keeps such examples together."
)


def _sets_of_copies(examples: Examples) -> list[list[int]]:
    sets: dict[int, list[int]] = {}
    for row in np.flatnonzero(np.bincount(examples.copies)[examples.copies] > 1).tolist():
        sets.setdefault(examples.copies[row], []).append(row)
    return list(sets.values())


def conflicting_copies(examples: Examples) -> list[list[int]]:
    """The rows of each set of copies that has several labels."""
    return [rows for rows in _sets_of_copies(examples) if len({examples.labels[row] for row in rows}) > 1]


def audit_copies(examples: Examples, folds: np.ndarray) -> list[Finding]:
    sets = _sets_of_copies(examples)

    def listed(rows: list[int]) -> str:
        return " = ".join(f"{examples.names[row]} ({examples.labels[row]})" for row in rows)

    findings = []
    if sets:
        message = f"Sets of copies found: {len(sets):,}, with {sum(map(len, sets)):,} examples. "
        straddling = sum(any(len(set(split[rows]) - {LEFT_OUT}) > 1 for split in folds) for rows in sets)
        message += (
            f"The official splits share {straddling:,} of the sets, and are kept whole so that scores stay comparable."
            if straddling
            else "Each of these sets stays in one split."
        )
        message += f" {SEARCH_LIMITS}"
        findings.append(Finding(kind="duplicates", level="note", message=message, items=[*map(listed, sets)]))
    if conflicts := [*map(listed, conflicting_copies(examples))]:
        message = f"Sets of copies whose labels conflict: {len(conflicts):,}. Check which label is right."
        findings.append(Finding(kind="conflicting_labels", level="warning", message=message, items=conflicts))
    if left_out := [examples.names[row] for row in np.flatnonzero((folds == LEFT_OUT).any(axis=0))]:
        shared = "a copy or a member of their group" if examples.groups and not examples.automatic_groups else "a copy"
        message = (
            f"Examples left out of training or validation because a later split holds {shared}: {len(left_out):,}. "
            "They would have made the scores too high."
        )
        findings.append(Finding(kind="shared_between_splits", level="warning", message=message, items=left_out))
    return findings


def audit_fold_count(wanted: int, used: int) -> list[Finding]:
    if used == wanted:
        return []
    message = (
        f"Used {'one split' if used == 1 else f'{used} folds'}. There are too few groups or examples for each of "
        f"{wanted} folds to have enough to train on, validate and test."
    )
    return [Finding(kind="fewer_folds", level="note", message=message)]


def audit_classes(info: DatasetInfo, y: np.ndarray, folds: np.ndarray) -> list[Finding]:
    def missing(masks: np.ndarray) -> list[str]:
        """The classes that at least one of these selections of examples lacks."""
        counts = np.min([np.bincount(y[mask], minlength=len(info.classes)) for mask in masks], axis=0)
        return [name for name, count in zip(info.classes, counts, strict=True) if not count]

    in_some_fold = " in some fold" if info.folds > 1 else ""
    train = {name: count for name, count in zip(info.classes, info.counts["train"], strict=True) if count}
    largest, smallest = max(train, key=train.__getitem__), min(train, key=train.__getitem__)
    findings = []
    if unlearnt := missing(folds == TRAIN):
        message = (
            f"Classes with no training example{in_some_fold}, which always count as mistakes: {len(unlearnt):,}. "
            "Check the names, or add examples."
        )
        findings.append(Finding(kind="unlearnt_classes", level="warning", message=message, items=unlearnt))
    if info.imbalanced:
        message = (
            f'"{largest}" is {train[largest] / sum(train.values()):.0%} of the training data. '
            "Unless set otherwise, runs are judged by balanced accuracy, which counts every class alike."
        )
        findings.append(Finding(kind="imbalance", level="warning", message=message))
    elif train[largest] >= UNEVEN_RATIO * train[smallest]:
        message = (
            f'The classes are uneven: "{largest}" has {train[largest]:,} training examples and "{smallest}" has '
            f"{train[smallest]:,}. If all matter equally, judge the runs by balanced accuracy."
        )
        findings.append(Finding(kind="imbalance", level="note", message=message, fix="metric: balanced_accuracy"))
    if tiny := [f"{name} ({count})" for name, count in train.items() if count < TINY_CLASS]:
        message = f"Classes with fewer than {TINY_CLASS} training examples, too few to learn well: {len(tiny):,}."
        findings.append(Finding(kind="tiny_classes", level="warning", message=message, items=tiny))
    for split, word in SPLIT_WORDS.items():
        # A fold's validation set is used on its own, but test scores are taken over all folds together.
        masks, where = (folds == VAL, in_some_fold) if split == VAL else ((folds == split).any(axis=0)[None], "")
        if absent := missing(masks):
            message = f"Classes that the {word} split lacks{where}, and so cannot score: {len(absent):,}."
            findings.append(Finding(kind="class_absent", level="warning", message=message, items=absent))
    return findings
