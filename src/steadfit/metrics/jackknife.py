"""A score with each example, or each group, left out in turn, without scoring every subset afresh."""

import numpy as np


def variance(left_out: np.ndarray) -> float:
    """Returns the variance of a score, from its values with each example or group left out."""
    return float((len(left_out) - 1) * left_out.var())


def mean_without(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    return class_mean_without(groups, np.zeros(len(values), int), values)


def class_mean(classes: np.ndarray, hits: np.ndarray) -> float:
    sizes = np.bincount(classes)
    return float(np.mean(np.bincount(classes, hits)[sizes > 0] / sizes[sizes > 0]))


def class_mean_without(groups: np.ndarray, classes: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Returns the mean over classes of their mean value, with each group left out in turn."""
    class_sums, class_sizes = np.bincount(classes, values), np.bincount(classes)
    means = class_sums / np.maximum(class_sizes, 1)
    if groups.max() + 1 == len(groups) and class_sizes[classes].min() > 1:  # no groups, and no class can vanish
        changes = (means[classes] - values) / (class_sizes[classes] - 1)
        return (means.sum() + np.bincount(groups, changes)) / np.count_nonzero(class_sizes)
    # A cell is one group's examples of one class. Leaving out a group changes only the classes of its cells.
    cells, cell = np.unique(groups * len(means) + classes, return_inverse=True)
    group_of, class_of = np.divmod(cells, len(means))
    left = class_sizes[class_of] - np.bincount(cell)
    new_means = np.where(left > 0, (class_sums[class_of] - np.bincount(cell, values)) / np.maximum(left, 1), 0)
    totals = means.sum() + np.bincount(group_of, new_means - means[class_of])
    classes_left = np.count_nonzero(class_sizes) - np.bincount(group_of, left == 0)
    return totals / np.maximum(classes_left, 1)


def roc_auc_without(members: np.ndarray, rank: np.ndarray) -> tuple[float, np.ndarray]:
    """Returns the ROC AUC, and that with each example left out, by DeLong's method. Rank 0 has the most evidence."""
    positives, negatives = np.bincount(rank, members), np.bincount(rank, ~members)
    outranked = (negatives.sum() - negatives.cumsum() + negatives / 2) / negatives.sum()
    outranking = (positives.cumsum() - positives / 2) / positives.sum()
    in_order = np.where(members, outranked[rank], outranking[rank])  # the share of an example's pairs that are in order
    whole = float(in_order[members].mean())
    return whole, whole + (whole - in_order) / np.maximum(np.where(members, positives.sum(), negatives.sum()) - 1, 1)


def average_precision_without(members: np.ndarray, rank: np.ndarray) -> tuple[float, np.ndarray]:
    """Returns the average precision, and that with each example left out, which changes it from that rank down."""
    positives = np.bincount(rank, members)
    total = positives.sum()
    found, taken = positives.cumsum(), np.bincount(rank).cumsum()  # the positives and all examples, down to each rank
    terms = positives * found / taken
    precision = (found[rank] - members) / np.maximum(taken[rank] - 1, 1)
    # The sum of the terms from an example's rank down, once a negative is gone, and once a positive is.
    below = [(positives * (found - gone) / np.maximum(taken - 1, 1))[::-1].cumsum()[::-1][rank] for gone in (0, 1)]
    sums = (terms.cumsum() - terms)[rank] + np.where(members, below[1] - precision, below[0])
    whole = float(terms.sum() / total)
    return whole, np.where(total > members, sums / np.maximum(total - members, 1), whole)
