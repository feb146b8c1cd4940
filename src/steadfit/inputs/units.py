"""Numbers the examples that belong together, as copies or as a group."""

from collections.abc import Iterable, Sequence

import numpy as np


def join(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Unit numbers, such that examples which share a number in either array are in one unit."""
    return _components(first.max() + second.max() + 2, first, second + first.max() + 1)[first]


def linked(count: int, pairs: Iterable[Sequence[int]]) -> np.ndarray:
    """For each of `count` rows, the first row that a chain of these pairs links it to."""
    sets = _components(count, *np.fromiter(pairs, (int, 2)).T)
    return np.unique(sets, return_index=True)[1][sets]


def _components(nodes: int, ones: np.ndarray, others: np.ndarray) -> np.ndarray:
    from scipy.sparse import coo_array  # slow to import, and the decoding processes do not need it
    from scipy.sparse.csgraph import connected_components

    links = coo_array((np.ones(len(ones), bool), (ones, others)), shape=(nodes, nodes))
    return connected_components(links, directed=False)[1]
