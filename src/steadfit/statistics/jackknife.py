"""A model's score with each example, or each group, left out in turn, without scoring every subset afresh."""

import numpy as np

from steadfit.metrics import Goal, Measure, goal_of, one_against_rest, positive_against_rest, ranks

RESAMPLES = 200


def variance(left_out: np.ndarray) -> float:
    return float((len(left_out) - 1) * left_out.var())


def class_scores_without(metric: Measure, groups: np.ndarray, labels: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    hits = predicted == labels
    if metric == "macro_f1":  # the share of hits, if each example counts under its true and its predicted class
        return _mean_ratio_without(np.tile(groups, 2), np.concatenate([labels, predicted]), np.tile(hits, 2))
    return _mean_ratio_without(groups, np.zeros_like(labels) if metric == "accuracy" else labels, hits)


def probability_scores_without(
    metric: Measure, groups: np.ndarray, labels: np.ndarray, log_probs: np.ndarray, positive: int
) -> np.ndarray:
    if metric == "log_loss":
        return _mean_ratio_without(groups, np.zeros_like(labels), -log_probs[np.arange(len(labels)), labels])
    if goal := goal_of(metric):
        members, log_odds = positive_against_rest(labels, log_probs, positive)
        if goal.kind == "cost":
            return _mean_ratio_without(groups, np.zeros_like(labels), goal.costs(members, log_odds))
        return _bootstrap(goal, groups, members, ranks(log_odds))
    without = _roc_auc_without if metric == "roc_auc" else _average_precision_without
    whole, changes = 0.0, np.zeros(len(labels))
    for members, evidence in (tasks := one_against_rest(labels, log_probs, positive)):
        own, left_out = without(members, ranks(evidence))
        whole, changes = whole + own / len(tasks), changes + (left_out - own) / len(tasks)
    return whole + np.bincount(groups, changes)  # exact for one example. A group's is the sum of its examples' changes.


def is_bootstrapped(metric: Measure) -> bool:
    return (goal := goal_of(metric)) is not None and goal.kind != "cost"


def _bootstrap(goal: Goal, groups: np.ndarray, members: np.ndarray, rank: np.ndarray) -> np.ndarray:
    """A jackknife fails for one point of a curve, as it does for a median. So these are scores of resampled groups.

    Every model gets the same resamples, and their scores are drawn together so that `variance` is the bootstrap's.
    """
    random, scores = np.random.default_rng(0), np.empty(RESAMPLES)
    for index in range(RESAMPLES):
        times = random.poisson(size=groups.max() + 1)[groups]
        scores[index] = goal.best_point(np.bincount(rank, times * members), np.bincount(rank, times))
    return scores.mean() + (scores - scores.mean()) / (RESAMPLES - 1) ** 0.5


def _mean_ratio_without(groups: np.ndarray, classes: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The mean over classes of their mean value, with each group left out in turn. Only its own classes change."""
    class_sums, class_sizes = np.bincount(classes, values), np.bincount(classes)
    means = class_sums / np.maximum(class_sizes, 1)
    if groups.max() + 1 == len(groups) and class_sizes[classes].min() > 1:  # the usual case, many times faster
        changes = (means[classes] - values) / (class_sizes[classes] - 1)
        return (means.sum() + np.bincount(groups, changes)) / np.count_nonzero(class_sizes)
    cells, cell = np.unique(groups * len(means) + classes, return_inverse=True)
    group_of, class_of = np.divmod(cells, len(means))
    left = class_sizes[class_of] - np.bincount(cell)
    new_means = np.where(left > 0, (class_sums[class_of] - np.bincount(cell, values)) / np.maximum(left, 1), 0)
    totals = means.sum() + np.bincount(group_of, new_means - means[class_of])
    classes_left = np.count_nonzero(class_sizes) - np.bincount(group_of, left == 0)
    return totals / np.maximum(classes_left, 1)


def _roc_auc_without(members: np.ndarray, rank: np.ndarray) -> tuple[float, np.ndarray]:
    """`rank` is 0 for the examples with the most evidence. This is DeLong's method."""
    positives, negatives = np.bincount(rank, members), np.bincount(rank, ~members)
    outranked = (negatives.sum() - negatives.cumsum() + negatives / 2) / negatives.sum()
    outranking = (positives.cumsum() - positives / 2) / positives.sum()
    in_order = np.where(members, outranked[rank], outranking[rank])  # the share of an example's pairs
    whole = float(in_order[members].mean())
    return whole, whole + (whole - in_order) / np.maximum(np.where(members, positives.sum(), negatives.sum()) - 1, 1)


def _average_precision_without(members: np.ndarray, rank: np.ndarray) -> tuple[float, np.ndarray]:
    """Leaving an example out changes the precision at its own rank and at those below it."""
    positives = np.bincount(rank, members)
    found, taken, total = positives.cumsum(), np.bincount(rank).cumsum(), positives.sum()
    terms = positives * found / taken
    precision = (found[rank] - members) / np.maximum(taken[rank] - 1, 1)
    below = [(positives * (found - gone) / np.maximum(taken - 1, 1))[::-1].cumsum()[::-1][rank] for gone in (0, 1)]
    sums = (terms.cumsum() - terms)[rank] + np.where(members, below[1] - precision, below[0])
    whole = float(terms.sum() / total)
    return whole, np.where(total > members, sums / np.maximum(total - members, 1), whole)
