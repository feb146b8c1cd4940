"""Picks examples to label: one from each cluster of those that a model is least sure of."""

import warnings

import numpy as np

SHORTLIST = 5  # times as many as are picked. The least sure alone would be much alike.


def pick(doubt: np.ndarray, features: np.ndarray, count: int) -> np.ndarray:
    """The places of up to `count` examples, with the least sure first."""
    from sklearn.cluster import KMeans  # slow to import

    shortlist = np.argsort(-doubt, kind="stable")[: SHORTLIST * count]
    if not 0 < count < len(shortlist):
        return shortlist[:count]
    points = features[shortlist].astype(np.float32, copy=False)
    points /= np.ptp(points, axis=0).clip(min=1e-12)  # a table's columns have units of their own
    with warnings.catch_warnings(action="ignore"):  # there may be fewer different points than clusters
        clusters = KMeans(count, n_init=1, max_iter=20, random_state=0, copy_x=False).fit_predict(points)
    is_repeat = np.ones(len(shortlist), bool)
    is_repeat[np.unique(clusters, return_index=True)[1]] = False
    return shortlist[np.sort(np.argsort(is_repeat, kind="stable")[:count])]
