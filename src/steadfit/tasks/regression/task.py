"""Regression as a `Task`. A model gives one number, and a finished one gives `low` and `high` too.

Once a model is calibrated, its outputs and its values alike are in the target's units. A decision is the share by
which the mean of the folds' intervals is narrowed, and then any bounds of the targets.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from steadfit.errors import SettingError
from steadfit.graph import Graph
from steadfit.metrics import Metric, Predictions
from steadfit.metrics.interface import significant
from steadfit.metrics.numbers import MAE, NUMBER_METRICS, R2, RMSE, RMSLE
from steadfit.schema.processed import DatasetInfo
from steadfit.schema.run import NetworkRun, RunSettings
from steadfit.targets import Targets
from steadfit.tasks.interface import (
    Calibration,
    Constant,
    Objective,
    Rate,
    TargetTransform,
    Task,
    Words,
    greedy_weights,
)

if TYPE_CHECKING:
    from torch import nn

ANSWER = ("predicted", "low", "high")
SKEWED = 2.0  # Pearson's skewness. Below it, the squared error did as well on public tables.
FAR_OFF = 10  # times as far from the median as every nearer target
FEW, FEW_SHARE = 3, 0.002  # no more targets than this are far off. More are a tail, and belong to the mean.


class Regression(Task):
    name = "regression"
    form = "numbers"
    words = Words("a number", "Target", "targets", "model of a number", "is closer")
    data_module = f"{__package__}.dataset"
    metrics = choices = NUMBER_METRICS
    sections = ("errors", "reasons", "intervals", "subgroups", "outliers", "importance", "growth", "learning")
    about = "a number"
    loss = MAE  # since one outlier could dominate a squared error
    width, answer_width = 1, len(ANSWER)
    dtype = "<f8"
    gives_probabilities = is_single_label = False
    may_refit = False  # an interval holds only for the very model that was validated
    recipe_block = "for_numbers"
    default_loss = {"name": "by_metric", "_target_": "steadfit.networks.losses.NumberLoss"}

    def strata_names(self, info: DatasetInfo) -> list[str]:
        return info.ranges

    def default_metric(self, counts: Sequence[float]) -> Metric:
        return RMSE

    def check(self, metric: Metric, settings: RunSettings, held_out: list[np.ndarray]) -> None:
        if settings.threshold:
            raise SettingError("needs two classes, and the dataset has a number to predict. Remove it.", "threshold")
        if not settings.coverage:
            raise SettingError("needs a share for a number to predict, such as 0.9.", "coverage")

    def for_fit(self, y: np.ndarray, train_rows: np.ndarray) -> np.ndarray:
        return y.clip(*near_range(y[train_rows]))

    def target_transform(self, metric: Metric, y_train: np.ndarray, any_loss: bool) -> TargetTransform:
        if metric is RMSLE and y_train.min() < 0:
            raise SettingError("is judged by `rmsle`, which needs targets of 0 or more. Choose another `metric`.")
        return transform_for(metric, y_train, any_loss)

    def for_heads(self, metric: Metric, y_train: np.ndarray) -> np.ndarray:
        return self.target_transform(metric, y_train, any_loss=False).encode(y_train)[:, None]

    def objective(
        self, new_loss: Callable[..., nn.Module], settings: NetworkRun, metric: Metric, train: Targets
    ) -> Objective:
        from steadfit.tasks.regression.objective import number_objective  # torch takes seconds to import

        # Fine-tuning sets out from a probe, so it has to transform the targets as the probe did.
        any_loss = settings.loss.name == "by_metric" and not settings.has_backbone
        return number_objective(new_loss, settings, metric, self.target_transform(metric, train.y, any_loss))

    def curve_point(self, targets: Targets, outputs: np.ndarray) -> dict[str, float]:
        return {
            "loss": np.average(np.square(outputs[:, 0] - targets.y), weights=targets.weights) / (targets.y.var() or 1)
        }

    def calibrate(self, raw: np.ndarray, val: Targets, logit_correction: np.ndarray | None = None) -> Calibration:
        return Calibration(np.ones(1), np.zeros(1))

    def fit_blend(self, metric: Metric, shares: list[int], outputs: np.ndarray, val: Targets) -> np.ndarray:
        def losses(picks: np.ndarray) -> np.ndarray:
            blends = (picks @ outputs[..., 0] + outputs[..., 0]) / (picks.sum() + 1)
            scores = [metric.score(self.predictions(val, blend[:, None], np.zeros(1))) for blend in blends]
            return -metric.direction * np.array(scores)

        return greedy_weights(shares, val, losses)

    def fit_decision(self, metric: Metric, outputs: np.ndarray, val: Targets, train: Targets) -> np.ndarray:
        return np.zeros(1)

    def activate(self, raw: np.ndarray) -> np.ndarray:
        return raw.astype(float, copy=False)

    def combine(self, outputs: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        return np.average(outputs, axis=0, weights=weights)

    def decide(self, outputs: np.ndarray, decision: np.ndarray) -> np.ndarray:
        return outputs[:, 0]

    def values(self, outputs: np.ndarray) -> np.ndarray:
        return outputs

    def answer(self, mean: np.ndarray, decision: np.ndarray) -> np.ndarray:
        """Targets pile up at a bound, such as 0 or a cap. So an end that nearly reaches one goes all the way."""
        step = decision[0] * (mean[:, :1] - mean)
        answer, bounds = mean + step, decision[1:]
        if len(bounds):
            answer[:, 1:] = np.where(np.abs(mean[:, 1:] - bounds) <= np.abs(step[:, 1:]), bounds, answer[:, 1:])
        return answer

    def choose(self, values: np.ndarray, decision: np.ndarray) -> np.ndarray:
        return values[:, 0]

    def shown(self, y: np.ndarray) -> np.ndarray:
        return y

    def columns(self, values: np.ndarray, predicted: np.ndarray) -> dict[str, np.ndarray]:
        return dict(zip(ANSWER, values.T, strict=True))

    def doubt(self, columns: dict[str, np.ndarray], decision: np.ndarray) -> np.ndarray:
        return columns["high"] - columns["low"]

    def predictions(self, targets: Targets, outputs: np.ndarray, decision: np.ndarray) -> Predictions:
        return Predictions(targets.y, outputs, outputs[:, 0], weights=targets.weights)

    def losses(self, y: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        return np.abs(outputs[:, 0] - y)

    def scores(self, predictions: Predictions, metric: Metric) -> dict[str, float]:
        y = predictions.targets
        _, low, high = predictions.outputs.T
        scores = {each.name: each.score(predictions) for each in self.metrics if each is metric or each is not RMSLE}
        held = {"coverage": predictions.mean((low <= y) & (y <= high)), "interval_width": predictions.mean(high - low)}
        return {"examples": len(y), "loss": scores[self.loss.name], **scores, **held}

    def constant(self, info: DatasetInfo) -> Constant:
        mean = info.mean or 0.0
        return Constant(np.full(self.answer_width, mean), mean, significant(mean))

    def errors(self, y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        return np.abs(predicted - y)

    def rates(self, predictions: Predictions, metric: Metric) -> list[Rate]:
        y, outputs, predicted, *_ = predictions
        _, low, high = outputs.T
        rows, one_stratum = np.arange(len(y)), np.zeros(len(y), int)
        errors, prefix, of = predicted - y, "", ""
        if metric is RMSLE:  # then a mistake counts by its ratio to the target
            errors, prefix, of = np.log1p(predicted.clip(min=0)) - np.log1p(y.clip(min=0)), "log_", " of the logarithms"
        return [
            Rate(f"{prefix}mae", f"MAE{of}", 0, rows, np.abs(errors), one_stratum, is_main=True),
            Rate(f"{prefix}bias", f"bias{of}", 0, rows, errors, one_stratum, signed=True),
            Rate("coverage", "coverage", 1, rows, (low <= y) & (y <= high), one_stratum),
        ]

    def can_score(self, metric: Metric, y: np.ndarray) -> bool:
        return bool(np.ptp(y)) if metric is R2 else super().can_score(metric, y)

    def add_combination(self, graph: Graph, raw: list[str], weights: np.ndarray) -> str:
        by_member = zip(raw, weights, strict=True)
        return graph.add("Sum", *(graph.add("Mul", member, weight) for member, weight in by_member))

    def add_answer(self, graph: Graph, raw: list[str], decision: np.ndarray) -> None:
        mean = graph.add("Div", graph.add("Sum", *raw), len(raw))
        gaps = graph.add("Sub", graph.add("Gather", mean, np.array([0]), axis=1), mean)
        step = graph.add("Mul", gaps, decision[:1])
        answer = graph.add("Add", mean, step)
        if len(decision) > 1:
            bounds = np.r_[np.inf, decision[1:]]
            near = graph.add("LessOrEqual", graph.add("Abs", graph.add("Sub", mean, bounds)), graph.add("Abs", step))
            answer = graph.add("Where", near, bounds, answer)
        for place, name in enumerate(ANSWER):
            graph.add("Gather", answer, np.array(place), axis=1, output=graph.output(name, np.float64))

    def describe_outputs(self, settings: dict[str, Any]) -> str:
        return (
            "`predicted`, `low` and `high` are float64 of shape (batch,), in the target's units. The last two should "
            f"hold {100 * settings['coverage']:g}% of true values between them. `classes.json` is empty."
        )


def transform_for(metric: Metric, y_train: np.ndarray, any_loss: bool) -> TargetTransform:
    """Standardises the targets, but learns a skewed one on a logarithmic scale.

    Least squares on logarithms would predict too little on average. So a metric that wants the mean gets the Poisson
    loss. MAE wants the median, which is the same on any scale.
    """
    spread, lowest = y_train.std() or 1, y_train.min()
    is_skewed = lowest >= 0 and np.mean(((y_train - y_train.mean()) / spread) ** 3) > SKEWED
    ceiling = np.log([10 * (y_train.max() + 1)]) if lowest >= 0 else None
    if is_skewed and any_loss and metric not in (MAE, RMSLE):
        mean = y_train.mean()
        return TargetTransform(
            "poisson", lambda y: y.clip(min=0) / mean, Calibration(np.ones(1), np.log([mean]), np.zeros(1), ceiling)
        )
    offset = None  # added before taking logarithms. With None, none are taken.
    if metric is RMSLE:
        offset = 1
    elif is_skewed and metric is MAE:
        offset = np.median(y_train[y_train > 0]) / 10

    def transformed(y: np.ndarray) -> np.ndarray:
        return y if offset is None else np.log(y.clip(min=0) + offset)

    centre, spread = transformed(y_train).mean(), transformed(y_train).std() or 1
    back = (None, None) if offset is None else (np.array([offset], float), ceiling)
    return TargetTransform(
        "absolute" if metric is MAE and any_loss else "squared",
        lambda y: (transformed(y) - centre) / spread,
        Calibration(np.array([spread], float), np.array([centre / spread]), *back),
    )


def near_range(y: np.ndarray) -> tuple[float, float]:
    """Returns the range outside which a target is an outlier, such as a typing mistake or a code for no data."""
    median = float(np.median(y))
    most_outliers = min(max(FEW, int(FEW_SHARE * len(y))), len(y) // 10)
    distances = np.sort(np.abs(y - median))[::-1][: most_outliers + 1]
    gaps = np.flatnonzero((distances[:-1] > FAR_OFF * distances[1:]) & (distances[1:] > 0))
    reach = 2 * distances[gaps[-1] + 1] if len(gaps) else FAR_OFF * distances[0]
    return median - reach, median + reach
