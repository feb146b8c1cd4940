"""Cuts validation and test examples from the training data: stratified, seeded, and steady when data is added.

Examples that must stay together, copies and members of one group, form a unit. Each class's units stand in a queue,
ordered by a hash of the seed and their content. The test split takes the head of the queue and validation takes the
next. A new example therefore moves a boundary by one place at most, instead of reshuffling everything.
"""

import hashlib
from collections import Counter

import numpy as np

from steadfit.schema.dataset import SplitSettings

TRAIN, VAL, TEST = range(3)  # indices into SPLITS
LEFT_OUT = -1


def join(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Unit numbers, such that examples which share a number in either array are in one unit."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    nodes = first.max() + second.max() + 2
    links = coo_array((np.ones(len(first), bool), (first, second + first.max() + 1)), shape=(nodes, nodes))
    return connected_components(links, directed=False)[1][first]


def cut(split: np.ndarray, y: np.ndarray, units: np.ndarray, keys: list[str], settings: SplitSettings) -> np.ndarray:
    """`split` with those of validation and test that it lacks cut from its training examples."""
    pool = np.flatnonzero(split == TRAIN)
    shares = {part: share for part, share in ((TEST, settings.test), (VAL, settings.val)) if part not in split}
    _, unit_of, sizes = np.unique(units[pool], return_inverse=True, return_counts=True)
    queues = _queues(y[pool], unit_of, _places([keys[row] for row in pool], unit_of, settings.seed))
    class_sizes = np.array([sizes[queue].sum() for queue in queues])

    part_of = np.full(len(sizes), TRAIN)
    for later_parts, (part, share) in zip(range(len(shares))[::-1], shares.items(), strict=True):
        quotas = _apportion(share if isinstance(share, int) else round(share * len(pool)), class_sizes)
        for whole_queue, quota in zip(queues, quotas, strict=True):
            queue = whole_queue[part_of[whole_queue] == TRAIN]
            if isinstance(share, float) and len(queue) > later_parts + 1:
                quota = max(quota, 1)  # even a tiny class is scored, if it has a unit for every split
            spare = 1 + later_parts * (len(queue) > 2)
            part_of[queue[_head(sizes[queue], quota, len(queue) - spare)]] = part
    split = split.copy()
    split[pool] = part_of[unit_of]
    return split


def _places(keys: list[str], unit_of: np.ndarray, seed: int) -> np.ndarray:
    """A random number for each unit, which depends only on the seed and the least key among its members."""
    least = np.empty(unit_of.max() + 1, object)
    for unit, key in zip(unit_of, keys, strict=True):
        least[unit] = min(key, least[unit] or key)
    places = np.empty(len(least), "S8")
    seen: Counter[str] = Counter()
    for unit, key in enumerate(least):
        seen[key] += 1  # rows that repeat by nature are separate units with one key
        places[unit] = hashlib.sha256(f"{seed} {key} {seen[key]}".encode()).digest()[:8]
    return places


def _queues(y: np.ndarray, unit_of: np.ndarray, places: np.ndarray) -> list[np.ndarray]:
    """For each class, its units in order. A unit of several classes counts for the rarest, which needs it most."""
    rarest_first = np.lexsort((y, np.bincount(y)[y]))
    labels = y[rarest_first][np.unique(unit_of[rarest_first], return_index=True)[1]]
    order = np.lexsort((places, labels))
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)


def _apportion(total: int, sizes: np.ndarray) -> np.ndarray:
    """Whole numbers in proportion to `sizes` that add up to `total`, by largest remainder."""
    quotas, remainders = np.divmod(total * sizes, sizes.sum())
    quotas[np.argsort(-remainders, kind="stable")[: total - quotas.sum()]] += 1
    return quotas


def _head(sizes: np.ndarray, quota: int, most_units: int) -> list[int]:
    """The first units of a queue that hold about `quota` examples, passing over those that are too large."""
    taken: list[int] = []
    room = quota
    for index, size in enumerate(sizes):
        if room <= 0 or len(taken) >= most_units:
            break
        if size < 2 * room:  # taking it brings the count nearer to the quota
            taken.append(index)
            room -= size
    return [int(sizes.argmin())] if quota and most_units > 0 and not taken else taken


def drop_shared(split: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Leave out what the given splits share, so that nothing that is scored was also learnt or selected on."""
    latest = np.zeros(units.max() + 1, split.dtype)
    np.maximum.at(latest, units, split)
    return np.where(split < latest[units], LEFT_OUT, split)
