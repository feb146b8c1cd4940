"""A score with each example, or each group, left out in turn, without scoring every subset afresh."""

import numpy as np


def variance(left_out: np.ndarray) -> float:
    return float((len(left_out) - 1) * left_out.var())


def mean_without(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    return class_mean_without(groups, np.zeros(len(values), int), values)


def class_mean(classes: np.ndarray, hits: np.ndarray) -> float:
    sizes = np.bincount(classes)
    return float(np.mean(np.bincount(classes, hits)[sizes > 0] / sizes[sizes > 0]))


def class_mean_without(groups: np.ndarray, classes: np.ndarray, values: np.ndarray) -> np.ndarray:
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


def roc_auc_without(members: np.ndarray, rank: np.ndarray) -> tuple[float, np.ndarray]:
    """`rank` is 0 for the examples with the most evidence. This is DeLong's method."""
    positives, negatives = np.bincount(rank, members), np.bincount(rank, ~members)
    outranked = (negatives.sum() - negatives.cumsum() + negatives / 2) / negatives.sum()
    outranking = (positives.cumsum() - positives / 2) / positives.sum()
    in_order = np.where(members, outranked[rank], outranking[rank])  # the share of an example's pairs
    whole = float(in_order[members].mean())
    return whole, whole + (whole - in_order) / np.maximum(np.where(members, positives.sum(), negatives.sum()) - 1, 1)


def average_precision_without(members: np.ndarray, rank: np.ndarray) -> tuple[float, np.ndarray]:
    """Leaving an example out changes the precision at its own rank and at those below it."""
    positives = np.bincount(rank, members)
    found, taken, total = positives.cumsum(), np.bincount(rank).cumsum(), positives.sum()
    terms = positives * found / taken
    precision = (found[rank] - members) / np.maximum(taken[rank] - 1, 1)
    below = [(positives * (found - gone) / np.maximum(taken - 1, 1))[::-1].cumsum()[::-1][rank] for gone in (0, 1)]
    sums = (terms.cumsum() - terms)[rank] + np.where(members, below[1] - precision, below[0])
    whole = float(terms.sum() / total)
    return whole, np.where(total > members, sums / np.maximum(total - members, 1), whole)
