"""The metrics that a dataset, or a run's goal, can be judged by."""

from steadfit.metrics.classes import CLASS_METRICS
from steadfit.metrics.goals import goal_of
from steadfit.metrics.interface import Metric, Predictions
from steadfit.metrics.labels import LABEL_METRICS
from steadfit.metrics.numbers import NUMBER_METRICS

__all__ = ["CHOICES", "METRICS", "Metric", "Predictions", "find_metric"]

# By task: those that are reported, and the first few of them that a dataset's `metric` may name.
METRICS = {"classification": CLASS_METRICS, "regression": NUMBER_METRICS, "multilabel": LABEL_METRICS}
CHOICES = {
    task: {metric.name: metric for metric in own} for task, own in (METRICS | {"multilabel": LABEL_METRICS[:3]}).items()
}


def find_metric(name: str, task: str | None = None) -> Metric:
    """With no `task`, it is the first that has such a metric."""
    if goal := goal_of(name):
        return goal.metric
    return CHOICES[task or next(own for own in CHOICES if name in CHOICES[own])][name]
