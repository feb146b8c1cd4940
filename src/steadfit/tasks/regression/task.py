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
from steadfit.metrics.numbers import MAE, NUMBER_METRICS, RMSE, RMSLE
from steadfit.schema.processed import DatasetInfo
from steadfit.schema.run import NetworkRun, RunSettings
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
from steadfit.tasks.regression.transform import near_range, transform_for

if TYPE_CHECKING:
    from torch import nn

ANSWER = ("predicted", "low", "high")


class Regression(Task):
    name = "regression"
    form = "numbers"
    words = Words("a number", "Target", "targets", "model of a number", "is closer")
    data_module = f"{__package__}.dataset"
    metrics = choices = NUMBER_METRICS
    sections = ("errors", "reasons", "intervals", "subgroups", "outliers", "importance", "growth", "learning")
    about = "a number"
    loss = MAE  # which one far-off example cannot carry
    width, answer_width, dtype = 1, len(ANSWER), "<f8"
    gives_probabilities = is_single_label = False
    may_refit = False  # an interval holds only for the very model that was validated
    recipe_block = "for_numbers"
    default_loss = {"name": "by_metric", "_target_": "steadfit.networks.losses.NumberLoss"}

    def strata_names(self, info: DatasetInfo) -> list[str]:
        return info.ranges

    def default_metric(self, counts: Sequence[int]) -> Metric:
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
        self, new_loss: Callable[..., nn.Module], settings: NetworkRun, metric: Metric, y_train: np.ndarray
    ) -> Objective:
        from steadfit.tasks.regression.objective import number_objective  # torch takes seconds to import

        # Fine-tuning sets out from a probe, so it has to transform the targets as the probe did.
        any_loss = settings.loss.name == "by_metric" and not settings.has_backbone
        return number_objective(new_loss, settings, metric, self.target_transform(metric, y_train, any_loss))

    def curve_point(self, y: np.ndarray, outputs: np.ndarray) -> dict[str, float]:
        return {"loss": np.mean(np.square(outputs[:, 0] - y)) / (y.var() or 1)}

    def calibrate(self, raw: np.ndarray, y: np.ndarray, logit_correction: np.ndarray | None = None) -> Calibration:
        return Calibration(np.ones(1), np.zeros(1))

    def fit_blend(self, metric: Metric, shares: list[int], outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        def losses(picks: np.ndarray) -> np.ndarray:
            blends = (picks @ outputs[..., 0] + outputs[..., 0]) / (picks.sum() + 1)
            return np.array([-metric.direction * metric.score(Predictions(y, own, own)) for own in blends])

        return greedy_weights(shares, len(y), losses)

    def fit_decision(self, metric: Metric, outputs: np.ndarray, y: np.ndarray, y_train: np.ndarray) -> np.ndarray:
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
        answer = mean + (step := decision[0] * (mean[:, :1] - mean))
        if len(bounds := decision[1:]):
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

    def predictions(self, y: np.ndarray, outputs: np.ndarray, decision: np.ndarray) -> Predictions:
        return Predictions(y, outputs, outputs[:, 0])

    def losses(self, y: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        return np.abs(outputs[:, 0] - y)

    def scores(self, predictions: Predictions, metric: Metric) -> dict[str, float]:
        y, (_, low, high) = predictions.targets, predictions.outputs.T
        scores = {own.name: own.score(predictions) for own in NUMBER_METRICS if own is metric or own is not RMSLE}
        held = {"coverage": float(np.mean((low <= y) & (y <= high))), "interval_width": float(np.mean(high - low))}
        return {"examples": len(y), "loss": scores["mae"], **scores, **held}

    def constant(self, info: DatasetInfo) -> Constant:
        mean = info.mean or 0.0
        return Constant(np.full(self.answer_width, mean), mean, significant(mean))

    def errors(self, y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        return np.abs(predicted - y)

    def rates(self, predictions: Predictions, metric: Metric) -> list[Rate]:
        y, predicted, (_, low, high) = predictions.targets, predictions.predicted, predictions.outputs.T
        rows, one_stratum = np.arange(len(y)), np.zeros(len(y), int)
        errors, prefix, of = predicted - y, "", ""
        if metric is RMSLE:  # then a mistake counts by its ratio to the target
            errors, prefix, of = np.log1p(predicted.clip(min=0)) - np.log1p(y.clip(min=0)), "log_", " of the logarithms"
        return [
            Rate(f"{prefix}mae", f"MAE{of}", 0, rows, np.abs(errors), one_stratum),
            Rate(f"{prefix}bias", f"bias{of}", 0, rows, errors, one_stratum, signed=True),
            Rate("coverage", "coverage", 1, rows, (low <= y) & (y <= high), one_stratum),
        ]

    def add_combination(self, graph: Graph, raw: list[str], weights: np.ndarray) -> str:
        return graph.add("Sum", *(graph.add("Mul", own, weight) for own, weight in zip(raw, weights, strict=True)))

    def add_answer(self, graph: Graph, raw: list[str], decision: np.ndarray) -> None:
        mean = graph.add("Div", graph.add("Sum", *raw), len(raw))
        gaps = graph.add("Sub", graph.add("Gather", mean, np.array([0]), axis=1), mean)
        answer = graph.add("Add", mean, step := graph.add("Mul", gaps, decision[:1]))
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
