"""A score with each example, or each group, left out in turn, without scoring every subset afresh.

Every function takes the examples' weights, which are above zero.
"""

import numpy as np


def variance(left_out: np.ndarray) -> float:
    """Returns the variance of a score, from its values with each example or group left out."""
    return float((len(left_out) - 1) * left_out.var())


def mean_without(groups: np.ndarray, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return class_mean_without(groups, np.zeros(len(values), int), values, weights)


def class_mean(classes: np.ndarray, hits: np.ndarray, weights: np.ndarray) -> float:
    sizes = np.bincount(classes, weights)
    return float(np.mean(np.bincount(classes, hits * weights)[sizes > 0] / sizes[sizes > 0]))


def class_mean_without(groups: np.ndarray, classes: np.ndarray, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Returns the mean over classes of their mean value, with each group left out in turn."""
    counts, sizes, sums = (np.bincount(classes, each) for each in (None, weights, values * weights))
    means = _ratio(sums, sizes)
    if groups.max() + 1 == len(groups) and counts[classes].min() > 1:  # no groups, and no class can vanish
        changes = _ratio((means[classes] - values) * weights, sizes[classes] - weights)
        return (means.sum() + np.bincount(groups, changes)) / np.count_nonzero(counts)
    # A cell is one group's examples of one class. Leaving out a group changes only the classes of its cells.
    cells, cell = np.unique(groups * len(means) + classes, return_inverse=True)
    group_of, class_of = np.divmod(cells, len(means))
    vanishes = counts[class_of] == np.bincount(cell)
    left = np.where(vanishes, 0, sizes[class_of] - np.bincount(cell, weights))
    new_means = _ratio(sums[class_of] - np.bincount(cell, values * weights), left)
    totals = means.sum() + np.bincount(group_of, new_means - means[class_of])
    return _ratio(totals, np.count_nonzero(counts) - np.bincount(group_of, vanishes))


def roc_auc_without(members: np.ndarray, rank: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
    """Returns the ROC AUC, and that with each example left out, by DeLong's method. Rank 0 has the most evidence."""
    positives, negatives = np.bincount(rank, members * weights), np.bincount(rank, ~members * weights)
    outranked = (negatives.sum() - negatives.cumsum() + negatives / 2) / negatives.sum()
    outranking = (positives.cumsum() - positives / 2) / positives.sum()
    in_order = np.where(members, outranked[rank], outranking[rank])  # the share of an example's pairs that are in order
    whole = float(np.average(in_order[members], weights=weights[members]))
    rest_of_class = np.where(members, positives.sum(), negatives.sum()) - weights
    return whole, whole + _ratio((whole - in_order) * weights, rest_of_class)


def average_precision_without(members: np.ndarray, rank: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
    """Returns the average precision, and that with each example left out, which changes it from that rank down.

    That change is exact for equal weights. For others, what is left above a rank is reckoned with its mean weight.
    """
    positives = np.bincount(rank, members * weights)
    total = positives.sum()
    found, taken = positives.cumsum(), np.bincount(rank, weights).cumsum()  # down to each rank
    count, precision = np.bincount(rank).cumsum(), found / taken
    terms = positives * precision
    # For each unit of weight that goes, how the terms from a rank down change: for a negative, and for a positive.
    rest = taken * (count - 1) / count
    rise, fall = (_ratio(positives * share, rest)[::-1].cumsum()[::-1][rank] for share in (precision, 1 - precision))
    of_itself = np.where(count[rank] > 1, _ratio(found[rank] - weights, taken[rank] - weights), 1)
    sums = terms.sum() + weights * np.where(members, -fall - of_itself, rise)
    whole = float(terms.sum() / total)
    return whole, np.where(members.sum() > members, _ratio(sums, total - members * weights), whole)


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """Divides, with 0 where there is nothing to divide by."""
    return np.divide(above, below, out=np.zeros(len(above)), where=below > 0)
