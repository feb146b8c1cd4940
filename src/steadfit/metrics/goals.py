"""What a run's `threshold` asks for, and its metric. That reads the probabilities, so it can judge any run."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from steadfit.metrics import jackknife
from steadfit.metrics.classes import ROC_AUC, by_class, positive_against_rest, ranks
from steadfit.metrics.interface import Metric, Predictions

NAMES = {"recall": "precision_at_recall", "precision": "recall_at_precision", "cost": "cost_per_example_at"}
RESAMPLES = 200


class Goal(NamedTuple):
    kind: str
    value: float

    @property
    def metric(self) -> Metric:
        """Its name is such as `precision_at_recall_0.8`."""
        return _metric(self)


def goal_of(metric_name: str) -> Goal | None:
    name, _, value = metric_name.rpartition("_")
    return next((Goal(kind, float(value)) for kind, own in NAMES.items() if own == name), None)


def asked_for(threshold: dict | None) -> Goal | None:
    return Goal(*next(iter(threshold.items()))) if threshold else None


@cache
def _metric(goal: Goal) -> Metric:
    name = f"{NAMES[goal.kind]}_{np.format_float_positional(goal.value, trim='-')}"
    title = f"{NAMES[goal.kind].replace('_', ' ')} {goal.value:g}"
    if goal.kind == "cost":
        return Metric(
            name,
            f"{title} for a miss",
            lambda own: float(_costs(goal, own).mean()),
            lambda own, groups: jackknife.mean_without(groups, _costs(goal, own)),
            best=0,
            worst=math.inf,
            mistake=max(goal.value, 1),
        )
    return Metric(
        name,
        title,
        lambda own: _best_point(goal, *_ranked(own), np.ones(len(own.targets))),
        lambda own, groups: _bootstrap(goal, own, groups),
        percent=True,
        weights=lambda labels, positive: by_class(labels, positive) * ((labels == positive) | (positive not in labels)),
        curve=ROC_AUC,
    )


def _costs(goal: Goal, own: Predictions) -> np.ndarray:
    """Of each example, counted in false alarms."""
    members, log_odds = positive_against_rest(own.targets, own.outputs, own.positive)
    taken = log_odds > -math.log(goal.value)
    return np.where(members, goal.value * ~taken, taken)


def _ranked(own: Predictions) -> tuple[np.ndarray, np.ndarray]:
    members, log_odds = positive_against_rest(own.targets, own.outputs, own.positive)
    return members, ranks(log_odds)


def _best_point(goal: Goal, members: np.ndarray, rank: np.ndarray, times: np.ndarray) -> float:
    """The best precision at this recall, or recall at this precision, where each example counts so many `times`."""
    found = np.bincount(rank, times * members).cumsum()
    recall, precision = found / max(found[-1], 1), found / np.maximum(np.bincount(rank, times).cumsum(), 1)
    asked, other = (recall, precision) if goal.kind == "recall" else (precision, recall)
    return float(other[asked >= goal.value - 1e-9].max(initial=0))


def _bootstrap(goal: Goal, own: Predictions, groups: np.ndarray) -> np.ndarray:
    """A jackknife fails for one point of a curve, as it does for a median. So these are scores of resampled groups.

    Every model gets the same resamples. The scores are drawn together, so that their jackknife variance is the
    bootstrap's.
    """
    random, ranked = np.random.default_rng(0), _ranked(own)
    resamples = (random.poisson(size=groups.max() + 1)[groups] for _ in range(RESAMPLES))
    scores = np.array([_best_point(goal, *ranked, times) for times in resamples])
    return scores.mean() + (scores - scores.mean()) / (RESAMPLES - 1) ** 0.5
