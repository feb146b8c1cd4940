"""A dataset's classes: their order, what its splits need of them, and which of them a new label means."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from steadfit.data.examples import TEST, TRAIN, VAL, Examples
from steadfit.data.read.tables.categories import read_categories
from steadfit.data.split import SPLIT_WORDS
from steadfit.errors import SettingError, UserError, suggest
from steadfit.files import natural_order
from steadfit.inputs.table.names import known_classes, quoted
from steadfit.metrics import Metric, Predictions
from steadfit.schema.dataset import DatasetSettings
from steadfit.schema.processed import MAX_CLASSES, ClassValue, DatasetInfo, Finding
from steadfit.tasks.classification.task import Classification
from steadfit.tasks.interface import UNKNOWN_PROBABILITY, Judged, TaskData
from steadfit.weighting import Weights

MAX_UNKNOWN_CLASSES = 1000  # among new labels
TINY_CLASS = 10  # training examples
UNEVEN_RATIO = 3  # between the largest and the smallest class


def number_classes(examples: Examples) -> tuple[list[str], np.ndarray]:
    """Returns the classes in order, and each example's index into them, which is also its stratum."""
    labels = pd.Categorical(examples.rows["target"])
    classes = labels.categories.tolist() if labels.ordered else sorted(labels.categories, key=natural_order)
    if len(classes) > MAX_CLASSES:
        raise SettingError(f"has {len(classes):,} classes, and the limit is {MAX_CLASSES:,}.")
    return classes, labels.reorder_categories(classes).codes.astype(np.int64)


def describe(examples: Examples, folds: np.ndarray, settings: DatasetSettings) -> dict[str, Any]:
    classes, y = number_classes(examples)
    positive = _positive_class(settings.positive, examples, classes, y, folds)
    return {"classes": classes, "class_values": class_values(examples, classes), "positive": positive}


def class_values(examples: Examples, classes: list[str]) -> list[ClassValue]:
    """Returns each class in the type that it had in the source."""
    first = examples.rows.drop_duplicates("target")
    values = dict(zip(first["target"], first["value"], strict=True)) if "value" in first else {}
    return [values.get(name, name) for name in classes]


def _positive_class(name: str | None, examples: Examples, classes: list[str], y: np.ndarray, folds: np.ndarray) -> int:
    """Returns the index of the class that the setting `positive` names, or else the rarer of two."""
    if name is None:
        # A shuffled split keeps the classes' shares. In any other, the test labels must not choose.
        known = y[(folds != TEST).any(axis=0)] if {"split", "order"} & {*examples.rows} else y
        return int(len(classes) != 2 or (known == 1).sum() <= (known == 0).sum())
    if len(classes) != 2:
        raise SettingError(f"applies only where there are two classes, not {len(classes):,}. Remove it.", "positive")
    index = known_classes([name], classes).get(name)
    if index is None:
        raise SettingError(f'is "{name}", which is no class. {suggest(name, classes)}', "positive")
    return index


def check_given(classes: list[str], y: np.ndarray, given: np.ndarray) -> None:
    """Refuses the splits that a source came with, if they leave nothing to learn or to score."""

    def classes_in(split: int) -> set[str]:
        return {classes[index] for index in np.unique(y[given == split])}

    learnt = classes_in(TRAIN)
    if len(learnt) < 2:
        found = f'only the class "{learnt.pop()}"' if learnt else "no examples that the other splits lack"
        raise UserError(f"the training data has {found}. A classifier needs at least two classes.")
    for split, word in SPLIT_WORDS.items():
        scored = classes_in(split)
        if scored and not scored & learnt:
            names = f'"{min(scored)}" and "{min(learnt)}"'
            raise UserError(f"the {word} and training data share no class; see {names}. Name them alike.")


def check_folds(y: np.ndarray, folds: np.ndarray) -> None:
    if len(folds) > 1 and not _trains_on_two(y, folds):
        raise SettingError("leaves a fold with fewer than two classes to train on. Set `folds: 1`.", "split.folds")


def check_after_exclude(y: np.ndarray, folds: np.ndarray) -> None:
    if not _trains_on_two(y, folds):
        raise SettingError("has only one class to train on, after `exclude` and `relabel`. Change fewer examples.")


def _trains_on_two(y: np.ndarray, folds: np.ndarray) -> bool:
    return all(len(np.unique(y[split == TRAIN])) > 1 for split in folds)


def audit_classes(info: DatasetInfo, examples: Examples, folds: np.ndarray, settings: DatasetSettings) -> list[Finding]:
    y = number_classes(examples)[1]

    def missing(masks: np.ndarray) -> list[str]:
        """Returns the classes that at least one of these selections of examples lacks."""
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
        totals = np.array(info.training_totals)
        message = (
            f'"{info.classes[totals.argmax()]}" is {totals.max() / totals.sum():.0%} of the training data. '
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
        masks = folds == VAL if split == VAL else (folds == split).any(axis=0)[None]
        where = in_some_fold if split == VAL else ""
        if absent := missing(masks):
            message = f"Classes that the {word} split lacks{where}, and so cannot score: {len(absent):,}."
            findings.append(Finding(kind="class_absent", level="warning", message=message, items=absent))
    return findings


def class_indices(labels: list[str], classes: list[str]) -> tuple[np.ndarray, list[str]]:
    """Returns each label's class index, and the classes that the model lacks. Those are numbered after the model's."""
    y = pd.Series(labels).map(known_classes(list(set(labels)), classes)).fillna(-1).to_numpy(np.int64, copy=True)
    unknown = read_categories(pd.Series(labels)[y < 0], "value")
    y[y < 0] = len(classes) + unknown.codes.astype(np.int64)
    return y, unknown.categories.tolist()


def judge(
    path: Path,
    task: Classification,
    cells: list[str],
    weights: Weights,
    values: np.ndarray,
    decision: np.ndarray,
    metric: Metric,
) -> Judged:
    y, unknown = class_indices(cells, task.classes)
    if y.min() >= task.width or len(unknown) > MAX_UNKNOWN_CLASSES:
        raise UserError(
            f"The labels in {path} are {quoted(unknown)}, but the model's classes are {quoted(task.classes)}. "
            "Rename the labels, or name the right column with --target."
        )
    classes = [*task.classes, *unknown]
    log_probs = np.log(values.clip(min=np.finfo(float).tiny))
    log_probs = np.pad(log_probs, [(0, 0), (0, len(unknown))], constant_values=math.log(UNKNOWN_PROBABILITY))
    predictions = Predictions(y, log_probs, task.choose(values, decision), task.positive, weights)
    commonest = int(np.bincount(y, weights).argmax())
    return Judged(
        predictions,
        classes,
        np.array(classes, object)[y],
        task.scores(predictions, metric),
        (f'"{classes[commonest]}"', commonest),
        lambda rows: dict(zip(classes, np.bincount(y[rows], minlength=len(classes)).tolist(), strict=True)),
    )


DATA = TaskData(
    number_classes,
    lambda examples: number_classes(examples)[1],
    describe,
    audit_classes,
    judge,
    check_given,
    check_folds,
    check_after_exclude,
)
