"""The scores of classes, numbers and labels. Each task lists those that it uses."""

from steadfit.metrics.interface import Metric, Predictions

__all__ = ["Metric", "Predictions"]
