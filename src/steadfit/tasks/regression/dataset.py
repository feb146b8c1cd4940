"""A dataset's numbers to predict: the ranges that its splits share out, and what is odd about them."""

from pathlib import Path
from typing import Any

import numpy as np

from steadfit.data.examples import TRAIN, Examples
from steadfit.errors import SettingError, setting_line
from steadfit.metrics import Metric, Predictions
from steadfit.metrics.interface import significant
from steadfit.schema.dataset import DatasetSettings
from steadfit.schema.inputs import ColumnFormat
from steadfit.schema.processed import DatasetInfo, Finding, finding_for
from steadfit.targets import number_ranges
from steadfit.tasks.interface import Judged, Task, TaskData
from steadfit.tasks.regression.task import near_range
from steadfit.weighting import Weights, weights_of


def named_ranges(examples: Examples) -> tuple[list[str], np.ndarray]:
    y = examples.rows["target"]
    if y.nunique() < 2:
        raise SettingError(f"is {y.iloc[0]:g} in every example, so there is nothing to predict.", "target")
    strata = number_ranges(y.to_numpy())
    ends = y.groupby(strata).agg(["min", "max"]).to_numpy()
    return [" to ".join(dict.fromkeys(map(significant, pair))) for pair in ends], strata


def describe(examples: Examples, folds: np.ndarray, settings: DatasetSettings) -> dict[str, Any]:
    y = examples.rows["target"].to_numpy()
    if not all(np.ptp(y[split == TRAIN]) for split in folds):
        raise SettingError("is the same in all training examples of a fold, so there is nothing to learn.", "target")
    train = folds[0] == TRAIN
    return {
        "target_format": examples.target_format,
        "ranges": named_ranges(examples)[0],
        "mean": np.average(y[train], weights=weights_of(examples.column("weight"), train)),
    }


def audit_numbers(info: DatasetInfo, examples: Examples, folds: np.ndarray, settings: DatasetSettings) -> list[Finding]:
    y, names = examples.rows["target"].to_numpy(), examples.rows["name"]
    written = info.target_format or ColumnFormat()
    unit = {"": "", "%": ", with 25% as 0.25"}.get(written.unit, f", in {written.unit}")
    unit = ", in days" if written.duration else unit
    message = (
        f"The task is regression: the target is a number from {significant(y.min())} to {significant(y.max())}{unit}."
    )
    if settings.task == "auto" and not settings.source.public:
        message += " If its values are classes, set `task: classification`."
    low, high = near_range(y)
    far = names[(y < low) | (y > high)].tolist()
    warning = (
        f"Targets far from all the others: {len(far):,}, such as {significant(y[np.abs(y - np.median(y)).argmax()])}. "
        "Training caps them, but they carry the scores. If they are mistakes, correct them or leave them out."
    )
    fix = setting_line("exclude", [*settings.exclude, *far[:50]])
    return [
        Finding(kind="task", level="note", message=message),
        *finding_for("far_off_targets", "warning", warning, far, fix=fix, beside_scores=True),
    ]


def judge(
    path: Path, task: Task, cells: list[str], weights: Weights, values: np.ndarray, decision: np.ndarray, metric: Metric
) -> Judged:
    y = np.array(cells, float)
    predictions = Predictions(y, values, task.choose(values, decision), weights=weights)
    mean = predictions.mean(y)
    return Judged(predictions, [], y, task.scores(predictions, metric), (significant(mean), mean))


DATA = TaskData(named_ranges, lambda examples: examples.rows["target"].to_numpy(float), describe, audit_numbers, judge)
