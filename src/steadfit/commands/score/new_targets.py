"""What `score` does differently for each task."""

import math
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logit

from steadfit.data.read.new import LabelReader
from steadfit.data.read.tables.table import Table
from steadfit.errors import UserError
from steadfit.inputs.interface import Preview
from steadfit.inputs.table.names import quoted
from steadfit.metrics import Predictions
from steadfit.metrics.classes import ACCURACY
from steadfit.metrics.interface import significant
from steadfit.models.trained.manifest import Manifest
from steadfit.models.trained.predictor import Predictor
from steadfit.report.answers import describe_answers, describe_errors
from steadfit.report.labels import describe_labels
from steadfit.schema.inputs import ColumnFormat
from steadfit.schema.processed import Labelling
from steadfit.statistics.intervals import Interval, TestSet, label_rates, share_inside
from steadfit.tasks.classification.classes import check_new_classes, class_indices, known_classes
from steadfit.tasks.classification.target import read_new_labels
from steadfit.tasks.classification.task import all_scores
from steadfit.tasks.multilabel.target import new_matrix, read_new_tags
from steadfit.tasks.multilabel.task import best_constant, joined
from steadfit.tasks.regression.target import read_new_numbers

UNKNOWN_PROBABILITY = 1e-15  # of a class that the model does not know. Zero would make the log loss infinite.


class Judged(NamedTuple):
    predictions: Predictions
    shown: np.ndarray  # the targets, as a user reads them
    scores: dict[str, float]
    rates: dict[str, Interval]  # recall and precision, or the share inside their intervals
    constant: tuple[str, Any]  # the best answer for all examples, as it is shown and as it is scored
    details: Callable[[Callable[[int], Preview], Collection[str]], Any]  # for the page
    counts: Callable[[np.ndarray], dict[str, int]] = lambda _: {}  # of some examples, by class or label


def label_reader(manifest: Manifest, labelling: Labelling) -> LabelReader:
    if manifest.task == "multilabel":
        return LabelReader(labelling, partial(read_new_tags, labels=manifest.classes), None, several=True)

    def read(table: Table, names: list[str]) -> list[str]:
        if names[1:]:
            raise UserError("This model predicts one column. Give --target only once.")
        if manifest.classes:
            return read_new_labels(table, names[0], manifest.classes)
        return read_new_numbers(table, names[0], manifest.target_format or ColumnFormat())

    return LabelReader(labelling, read, partial(known_classes, classes=manifest.classes) if manifest.classes else None)


def _numbers(path: Path, predictor: Predictor, labels: list[str], values: np.ndarray, groups: Any) -> Judged:
    own = Predictions(y := np.array(labels, float), values, predictor.task.choose(values, predictor.decision))
    rates, details = {"coverage": share_inside(y, values, groups)}, partial(describe_errors, y, values)
    scores = predictor.task.scores(own, predictor.manifest.measure)
    return Judged(own, y, scores, rates, (significant(y.mean()), y.mean()), details)


def _classes(path: Path, predictor: Predictor, labels: list[str], values: np.ndarray, groups: Any) -> Judged:
    manifest, predicted = predictor.manifest, predictor.task.choose(values, predictor.decision)
    y, unknown = class_indices(labels, manifest.classes)
    check_new_classes(path, y, manifest.classes, unknown)
    classes, log_probs = [*manifest.classes, *unknown], np.log(values.clip(min=np.finfo(float).tiny))
    log_probs = np.pad(log_probs, [(0, 0), (0, len(unknown))], constant_values=math.log(UNKNOWN_PROBABILITY))
    scores = all_scores(own := Predictions(y, log_probs, predicted, manifest.positive), manifest.measure, len(unknown))
    rates = TestSet(ACCURACY, y, groups, positive=manifest.positive).recall_and_precision(predicted)
    commonest = int(np.bincount(y).argmax())
    return Judged(
        own,
        np.array(classes, object)[y],
        scores,
        rates if "recall" in scores else {},
        (f'"{classes[commonest]}"', commonest),
        partial(describe_answers, classes, y, predicted, log_probs),
        lambda rows: dict(zip(classes, np.bincount(y[rows], minlength=len(classes)).tolist(), strict=True)),
    )


def _labels(path: Path, predictor: Predictor, cells: list[str], values: np.ndarray, groups: Any) -> Judged:
    task, known = predictor.task, predictor.manifest.classes
    y, unknown = new_matrix(cells, known)
    if not y[:, : len(known)].any():
        found = f"The labels in {path} are {quoted(unknown)}" if unknown else f"No example in {path} has a label"
        raise UserError(f"{found}, but the model's labels are {quoted(known)}. Name the right columns with --target.")
    labels, more = [*known, *unknown], [(0, 0), (0, len(unknown))]
    log_odds = logit(np.pad(values, more).clip(UNKNOWN_PROBABILITY, 1 - UNKNOWN_PROBABILITY))
    own = Predictions(y, log_odds, np.pad(task.choose(values, predictor.decision), more))
    constant, thresholds = best_constant(y.sum(axis=0), len(y), labels), task.values(predictor.decision)
    return Judged(
        own,
        joined(y, labels),
        task.scores(own, predictor.manifest.measure),
        {},
        (f'"{constant.shown}"', constant.predicted),
        lambda *shown: describe_labels(labels, own, thresholds, label_rates(own, groups), *shown),
        lambda rows: dict(zip(labels, y[rows].sum(axis=0).tolist(), strict=True)),
    )


JUDGES = {"classification": _classes, "regression": _numbers, "multilabel": _labels}
