"""The metrics that a dataset, or a run's goal, can be judged by."""

from steadfit.metrics.classes import CLASS_METRICS
from steadfit.metrics.goals import goal_of
from steadfit.metrics.interface import Metric, Predictions
from steadfit.metrics.numbers import NUMBER_METRICS

__all__ = ["METRICS", "NUMBER_METRICS", "Metric", "Predictions", "find_metric"]

METRICS = {metric.name: metric for metric in (*CLASS_METRICS, *NUMBER_METRICS)}


def find_metric(name: str) -> Metric:
    return goal.metric if (goal := goal_of(name)) else METRICS[name]
