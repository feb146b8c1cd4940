"""Finds each point's nearest others, approximately, in time that grows with the number of points."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from threadpoolctl import threadpool_limits

from steadfit.machine import cores

BLOCK = 128  # points that are all compared with each other
ROUNDS = 8
BITS = 24
STEP = 8 * BLOCK  # few enough for their distances to stay in the processor's cache


def nearest(points: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """For unit vectors (n, d): the rows of each one's `count` nearest others, nearest first, and their distances.

    Each round sorts the points by their side of some random planes, and compares them within blocks of that order.
    Two very close points are seldom parted by a plane, so they meet in some round.
    """
    n = len(points)
    # A squared distance and a row share one number, distance first, so that sorting these sorts both.
    best = np.full((n, count), np.iinfo(np.int64).max)
    size = n if n <= BLOCK * ROUNDS else BLOCK
    centre = points.mean(axis=0)
    random = np.random.default_rng(0)
    whole = n - n % size
    # The blocks of a round share no row, so threads can take them. BLAS's own threads would only be in their way.
    with ThreadPoolExecutor(cores()) as threads, threadpool_limits(1):
        for _ in range(1 if size == n else ROUNDS):
            planes = random.standard_normal((points.shape[1], BITS), np.float32)
            sides = (points[start : start + STEP] @ planes > centre @ planes for start in range(0, n, STEP))
            order = np.argsort(np.concatenate([side @ (1 << np.arange(BITS)) for side in sides]), kind="stable")
            parts = [order[start : min(start + STEP, whole)].reshape(-1, size) for start in range(0, whole, STEP)]
            list(threads.map(lambda blocks: _compare(points, blocks, best), parts))
            if whole < n:
                _compare(points, order[None, -size:], best)
    halves = best.view(np.int32).reshape(n, count, 2)
    return halves[..., 0], np.sqrt(halves[..., 1].view(np.float32))


def _compare(points: np.ndarray, blocks: np.ndarray, best: np.ndarray) -> None:
    """Update `best` with the pairs inside each block of rows."""
    size, count = blocks.shape[1], best.shape[1]
    members = points[blocks]
    squared = np.abs(2 - 2 * (members @ members.transpose(0, 2, 1).copy()))
    squared[:, np.arange(size), np.arange(size)] = np.inf
    found = squared.view(np.int32).astype(np.int64) << 32 | blocks[:, None, :]  # positive floats sort as their bits do
    found = np.partition(found.reshape(-1, size), count - 1, axis=1)[:, :count]
    merged = np.sort(np.hstack([best[blocks.ravel()], found]), axis=1)
    merged[:, 1:][merged[:, 1:] == merged[:, :-1]] = np.iinfo(np.int64).max  # met in an earlier round
    best[blocks.ravel()] = np.sort(merged, axis=1)[:, :count]
