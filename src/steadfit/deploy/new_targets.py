"""What `score` does differently for classes and for a number."""

import math
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from steadfit.bundle.manifest import Manifest
from steadfit.bundle.predictor import Predictor
from steadfit.inputs.interface import Preview
from steadfit.metrics import Predictions
from steadfit.metrics.classes import ACCURACY
from steadfit.metrics.interface import significant
from steadfit.report.answers import Answers, describe_answers
from steadfit.report.errors import Errors, describe_errors
from steadfit.schema.inputs import ColumnFormat
from steadfit.schema.processed import Labelling
from steadfit.sources.new import LabelReader
from steadfit.statistics.intervals import Interval, TestSet, share_inside
from steadfit.tasks.classification.classes import check_new_classes, class_indices, known_classes
from steadfit.tasks.classification.scores import all_scores
from steadfit.tasks.classification.target import read_new_labels
from steadfit.tasks.regression.target import read_new_numbers

UNKNOWN_PROBABILITY = 1e-15  # of a class that the model does not know. Zero would make the log loss infinite.


class Judged(NamedTuple):
    predictions: Predictions
    shown: np.ndarray  # the targets, as a user reads them
    scores: dict[str, float]
    rates: dict[str, Interval]  # recall and precision, or the share inside their intervals
    constant: tuple[str, float]  # the best answer for all examples, as it is shown and as it is scored
    details: Callable[[Callable[[int], Preview], Collection[str]], Answers | Errors]  # for the page
    classes: list[str]  # the model's, and then those that it does not know


def label_reader(manifest: Manifest, labelling: Labelling) -> LabelReader:
    if classes := manifest.classes:
        return LabelReader(
            labelling, partial(read_new_labels, classes=classes), partial(known_classes, classes=classes)
        )
    read = partial(read_new_numbers, column_format=manifest.target_format or ColumnFormat())
    return LabelReader(labelling, read, None)


def judge(path: Path, predictor: Predictor, labels: list[str], values: np.ndarray, groups: np.ndarray | None) -> Judged:
    manifest, task = predictor.manifest, predictor.task
    predicted = task.choose(values, predictor.decision)
    if not manifest.classes:
        own = Predictions(y := np.array(labels, float), values, predicted)
        rates, details = {"coverage": share_inside(y, values, groups)}, partial(describe_errors, y, values)
        return Judged(own, y, task.scores(own, manifest.measure), rates, (significant(y.mean()), y.mean()), details, [])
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
        classes,
    )
