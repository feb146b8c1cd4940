"""A dataset's labels: how its splits share them out, and which are too rare."""

from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import logit

from steadfit.data.examples import TEST, TRAIN, VAL, Examples
from steadfit.data.read.targets.labels import new_matrix
from steadfit.errors import SettingError, UserError
from steadfit.inputs.table.names import quoted
from steadfit.metrics import Metric, Predictions
from steadfit.schema.dataset import DatasetSettings
from steadfit.schema.processed import DatasetInfo, Finding, finding_for
from steadfit.targets import join_labels, label_matrix
from steadfit.tasks.interface import UNKNOWN_PROBABILITY, Judged, Task, TaskData
from steadfit.tasks.multilabel.task import best_constant
from steadfit.weighting import Weights

FEWEST = 10  # examples from which a label can be learnt, or scored


def matrix_of(examples: Examples) -> np.ndarray:
    return label_matrix(examples.rows["target"].tolist(), [*examples.labels])


def label_strata(examples: Examples) -> tuple[list[str], np.ndarray]:
    """An example is in the stratum of each of its labels, or else in the last stratum, of no label."""
    y = matrix_of(examples)
    return [*examples.labels, ""], np.c_[y, ~y.any(axis=1)].astype(bool)


def describe(examples: Examples, folds: np.ndarray, settings: DatasetSettings) -> dict[str, Any]:
    return {"classes": examples.labels}


def check_folds(strata: np.ndarray, folds: np.ndarray) -> None:
    for split in folds:
        training = strata[split == TRAIN]
        if training.all(axis=0).sum() == training.any(axis=0).sum():
            raise SettingError("is the same in all training examples, so there is nothing to learn.", "target")
        if strata[split == VAL, -1].all():
            raise SettingError("leaves no validation example with a label. Add some, or raise `split.val`.", "split")
    if strata[(folds == TEST).any(axis=0), -1].all():
        raise SettingError("leaves no test example with a label. Label them, or remove those rows.", "split")


def audit_labels(info: DatasetInfo, examples: Examples, folds: np.ndarray, settings: DatasetSettings) -> list[Finding]:
    y, names = matrix_of(examples), examples.rows["name"]
    message = f"The task is multilabel: an example has {y.sum() / len(y):.2g} of the {y.shape[1]:,} labels on average."
    findings = [Finding(kind="task", level="note", message=message)]
    bare = names[~y.any(axis=1)].tolist()
    message = (
        f"Examples with no label: {len(bare):,}. They teach that no label applies. "
        "If they are only waiting for their labels, remove them."
    )
    findings += finding_for("no_label", "warning" if 2 * len(bare) > len(y) else "note", message, bare)
    learnt = np.min([y[split == TRAIN].sum(axis=0) for split in folds], axis=0)
    scored = y[(folds == TEST).any(axis=0)].sum(axis=0)
    for kind, split, verb, counts in (
        ("tiny_labels", "training", "learn", learnt),
        ("unscored_labels", "test", "score", scored),
    ):
        rarest_first = counts.argsort(kind="stable")
        rare = [f"{info.classes[label]} ({counts[label]})" for label in rarest_first if counts[label] < FEWEST]
        message = f"Labels with fewer than {FEWEST} {split} examples, too few to {verb} well: {len(rare):,}."
        findings += finding_for(kind, "warning", message, rare)
    return findings


def judge(
    path: Path, task: Task, cells: list[str], weights: Weights, values: np.ndarray, decision: np.ndarray, metric: Metric
) -> Judged:
    y, unknown = new_matrix(cells, task.classes)
    if not y[:, : task.width].any():
        found = f"The labels in {path} are {quoted(unknown)}" if unknown else f"No example in {path} has a label"
        raise UserError(
            f"{found}, but the model's labels are {quoted(task.classes)}. Name the right columns with --target."
        )
    labels = [*task.classes, *unknown]
    padding = [(0, 0), (0, len(unknown))]
    log_odds = logit(np.pad(values, padding).clip(UNKNOWN_PROBABILITY, 1 - UNKNOWN_PROBABILITY))
    predictions = Predictions(y, log_odds, np.pad(task.choose(values, decision), padding), weights=weights)
    constant = best_constant(predictions.scaled_weights @ y, len(y), labels)
    return Judged(
        predictions,
        labels,
        join_labels(y, labels),
        task.scores(predictions, metric),
        (f'"{constant.shown}"', constant.predicted),
        lambda rows: dict(zip(labels, y[rows].sum(axis=0).tolist(), strict=True)),
    )


DATA = TaskData(
    label_strata, matrix_of, describe, audit_labels, judge, check_folds=check_folds, check_after_exclude=check_folds
)
