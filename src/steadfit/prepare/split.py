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
    queues = _queues(pool, y, units, keys, settings.seed)
    sizes = np.array([sum(map(len, queue)) for queue in queues])

    split = split.copy()
    for later_parts, (part, share) in zip(range(len(shares))[::-1], shares.items(), strict=True):
        quotas = _apportion(share if isinstance(share, int) else round(share * len(pool)), sizes)
        for queue, quota in zip(queues, quotas, strict=True):
            if isinstance(share, float) and len(queue) > later_parts + 1:
                quota = max(quota, 1)  # even a tiny class is scored, if it has a unit for every split
            for unit in _take(queue, quota, spare=1 + later_parts * (len(queue) > 2)):
                split[unit] = part
    return split


def _queues(pool: np.ndarray, y: np.ndarray, units: np.ndarray, keys: list[str], seed: int) -> list[list[list[int]]]:
    """For each class, its units in order. A unit of several classes counts for the rarest, which needs it most."""
    members: dict[int, list[int]] = {}
    for row, unit in zip(pool.tolist(), units[pool].tolist(), strict=True):
        members.setdefault(unit, []).append(row)
    labels, counts = y.tolist(), np.bincount(y[pool]).tolist()
    seen: Counter[str] = Counter()
    placed: dict[int, list[tuple[bytes, list[int]]]] = {}
    for rows in members.values():
        label = min((counts[labels[row]], labels[row]) for row in rows)[1]
        key = min(keys[row] for row in rows)
        seen[key] += 1  # rows that repeat by nature are separate units with one key
        place = hashlib.sha256(f"{seed} {key} {seen[key]}".encode()).digest()[:8]
        placed.setdefault(label, []).append((place, rows))
    return [[rows for _, rows in sorted(queue)] for _, queue in sorted(placed.items())]


def _apportion(total: int, sizes: np.ndarray) -> np.ndarray:
    """Whole numbers in proportion to `sizes` that add up to `total`, by largest remainder."""
    quotas, remainders = np.divmod(total * sizes, sizes.sum())
    quotas[np.argsort(-remainders, kind="stable")[: total - quotas.sum()]] += 1
    return quotas


def _take(queue: list[list[int]], quota: int, spare: int) -> list[list[int]]:
    """Remove about `quota` examples from the head of the queue, passing over units that are too large."""
    taken: dict[int, list[int]] = {}
    room = quota
    for index, unit in enumerate(queue):
        if room <= 0 or len(queue) - len(taken) <= spare:
            break
        if len(unit) < 2 * room:  # taking it brings the count nearer to the quota
            taken[index] = unit
            room -= len(unit)
    if quota and not taken and len(queue) > spare:
        smallest = min(range(len(queue)), key=lambda index: len(queue[index]))
        taken[smallest] = queue[smallest]
    queue[:] = [unit for index, unit in enumerate(queue) if index not in taken]
    return list(taken.values())


def drop_shared(split: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Leave out what the given splits share, so that nothing that is scored was also learnt or selected on."""
    latest = np.zeros(units.max() + 1, split.dtype)
    np.maximum.at(latest, units, split)
    return np.where(split < latest[units], LEFT_OUT, split)
