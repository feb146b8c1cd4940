"""What a run's `threshold` asks for, and the metric of that goal. It reads only probabilities, so it suits any run."""

import math
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from steadfit.metrics.classes import ROC_AUC, by_class, positive_against_rest, ranks
from steadfit.metrics.interface import Metric, Predictions, mean_metric

NAMES = {"recall": "precision_at_recall", "precision": "recall_at_precision", "cost": "cost_per_example_at"}
MEANINGS = {
    "recall": "how often a flagged example is right, where the threshold is set to find {:.4g}% of the positive class",
    "precision": "how much of the positive class is found, where the threshold is set to make {:.4g}% of flags right",
}
RESAMPLES = 200


class Goal(NamedTuple):
    kind: str
    value: float

    @property
    def metric(self) -> Metric:
        return _metric(self)


def goal_of(metric_name: str) -> Goal | None:
    """Returns the goal in a name such as `precision_at_recall_0.8`, and None for any other metric."""
    name, _, value = metric_name.rpartition("_")
    return next((Goal(kind, float(value)) for kind in NAMES if NAMES[kind] == name), None)


def asked_for(threshold: dict | None) -> Goal | None:
    return Goal(*next(iter(threshold.items()))) if threshold else None


@cache  # metrics are compared by identity, so equal goals must share one
def _metric(goal: Goal) -> Metric:
    name = f"{NAMES[goal.kind]}_{np.format_float_positional(goal.value, trim='-')}"
    title = f"{NAMES[goal.kind].replace('_', ' ')} {goal.value:g}"
    if goal.kind == "cost":
        costs = partial(_costs, goal.value)
        meaning = f"what the mistakes cost on average, if a miss costs {goal.value:g} and a false alarm 1"
        return mean_metric(
            name, f"{title} for a miss", costs, meaning=meaning, best=0, worst=math.inf, mistake=max(goal.value, 1)
        )
    return Metric(
        name,
        title,
        lambda answers: _best_point(goal, *_ranked(answers), answers.scaled_weights),
        partial(_bootstrap, goal),
        MEANINGS[goal.kind].format(100 * goal.value),
        percent=True,
        emphasis=_on_positives,
        curve=ROC_AUC,
    )


def _on_positives(labels: np.ndarray, positive: int, weights: np.ndarray) -> np.ndarray:
    return by_class(labels, positive, weights) * ((labels == positive) | (positive not in labels))


def _costs(cost_of_miss: float, answers: Predictions) -> np.ndarray:
    """Returns each example's cost, where a false alarm costs 1."""
    members, log_odds = positive_against_rest(answers.targets, answers.outputs, answers.positive)
    flagged = log_odds > -math.log(cost_of_miss)
    return np.where(members, cost_of_miss * ~flagged, flagged)


def _ranked(answers: Predictions) -> tuple[np.ndarray, np.ndarray]:
    members, log_odds = positive_against_rest(answers.targets, answers.outputs, answers.positive)
    return members, ranks(log_odds)


def _best_point(goal: Goal, members: np.ndarray, rank: np.ndarray, times: np.ndarray) -> float:
    """Returns the best precision at the goal's recall, or the reverse. Each example counts so many `times`."""
    found = np.bincount(rank, times * members).cumsum()
    recall = found / (found[-1] or 1)
    taken = np.bincount(rank, times).cumsum()
    precision = found / np.where(taken > 0, taken, 1)
    asked, other = (recall, precision) if goal.kind == "recall" else (precision, recall)
    return float(other[asked >= goal.value - 1e-9].max(initial=0))


def _bootstrap(goal: Goal, answers: Predictions, groups: np.ndarray) -> np.ndarray:
    """Returns scores of resampled groups, since a jackknife fails for one point of a curve, as it does for a median.

    Every model gets the same resamples. The scores are shrunk towards their mean, so that `jackknife.variance` of them
    is the bootstrap's variance.
    """
    members, rank = _ranked(answers)
    weights = answers.scaled_weights
    random = np.random.default_rng(0)
    resamples = (random.poisson(size=groups.max() + 1)[groups] for _ in range(RESAMPLES))
    scores = np.array([_best_point(goal, members, rank, times * weights) for times in resamples])
    return scores.mean() + (scores - scores.mean()) / (RESAMPLES - 1) ** 0.5
