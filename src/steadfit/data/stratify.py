"""Shares out each stratum in proportion, as far as units allow: the copies or the group that must stay together.

Units are numbered in the order of their queue. A unit counts for every stratum that it holds, by its examples of it.
"""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.sparse import coo_array

BLOCK_RATIO = 5  # a unit this many times the median size is held out last


class Units:
    def __init__(self, unit_of: np.ndarray, strata: np.ndarray) -> None:
        """`strata` has each example's stratum, or a column of 0 and 1 for each stratum if they overlap."""
        rows, held = (np.arange(len(strata)), strata) if strata.ndim == 1 else np.nonzero(_shareable(strata))
        self.counts = coo_array((np.ones(len(rows), np.int64), (unit_of[rows], held))).tocsc()  # (units, strata)
        self.sizes = np.bincount(unit_of)
        self.totals = np.bincount(held)
        self.rarest_first = [stratum for stratum in self.totals.argsort(kind="stable") if self.totals[stratum]]
        self.typical_counts = {stratum: float(np.median(self.holding(stratum)[1])) for stratum in self.rarest_first}
        by_unit = self.counts.tocsr()  # as lists, because `content` is called for one unit at a time
        self._starts = by_unit.indptr.tolist()
        self._strata, self._counts = by_unit.indices.tolist(), by_unit.data.tolist()

    def __len__(self) -> int:
        return len(self.sizes)

    def holding(self, stratum: int) -> tuple[np.ndarray, np.ndarray]:
        """The units that hold the stratum, in order, and how many of its examples each has."""
        part = slice(*self.counts.indptr[stratum : stratum + 2])
        return self.counts.indices[part], self.counts.data[part]

    def content(self, unit: int) -> Iterator[tuple[int, int]]:
        """Each stratum in the unit, with its number of examples."""
        part = slice(self._starts[unit], self._starts[unit + 1])
        return zip(self._strata[part], self._counts[part], strict=True)

    def exceeding(self, limits: np.ndarray) -> np.ndarray:
        """Whether each unit holds more of some stratum than that stratum's limit."""
        over = self.counts.data > np.repeat(limits, np.diff(self.counts.indptr))
        return np.bincount(self.counts.indices[over], minlength=len(self)) > 0


def _shareable(strata: np.ndarray) -> np.ndarray:
    """Drops the strata with too few examples for three splits, and adds one for the examples that then have none."""
    strata = strata[:, strata.sum(axis=0) >= 3]
    return np.c_[strata, ~strata.any(axis=1)]


class Selection:
    """A set of units that is being filled up to a quota for each stratum."""

    def __init__(self, units: Units, free: np.ndarray, quotas: np.ndarray, most_units: np.ndarray) -> None:
        self.units = units
        self.free = free.copy()
        self.room: list[int] = quotas.tolist()  # by stratum; negative once over the quota
        self.units_left: list[int] = most_units.tolist()  # by stratum: how many more units that hold it may be taken

    def take(self, unit: int) -> None:
        self.free[unit] = False
        for stratum, count in self.units.content(unit):
            self.room[stratum] -= count
            self.units_left[stratum] -= 1

    def allows(self, unit: int) -> bool:
        return all(self.units_left[stratum] > 0 for stratum, _ in self.units.content(unit))

    def fits(self, unit: int) -> bool:
        for stratum, count in self.units.content(unit):
            if count > self.room[stratum] or self.units_left[stratum] <= 0:
                return False
        return True

    def gain(self, unit: int) -> float:
        """How much the unit would lower the squared distance from the quotas, each relative to its stratum's size."""
        sizes = self.units.totals
        return sum(count * (2 * self.room[s] - count) / sizes[s] ** 2 for s, count in self.units.content(unit))

    def improves(self, unit: int) -> bool:
        return self.gain(unit) > 0 and self.allows(unit)

    def nearly_fits(self, unit: int) -> bool:
        """Allows going a little over the quota, which is steadier than searching far down the queue."""
        if self.fits(unit):
            return True
        typical = self.units.typical_counts
        near = all(2 * (count - self.room[s]) < typical[s] for s, count in self.units.content(unit))
        return near and self.improves(unit)

    def fill(self, queues: dict[int, np.ndarray], accepts: Callable[[int], bool]) -> None:
        """Takes the acceptable units from each stratum's queue until the stratum has its quota."""
        for stratum, queue in queues.items():
            for unit in queue[self.free[queue]].tolist():
                if self.room[stratum] <= 0:
                    break
                if accepts(unit):
                    self.take(unit)


def example_count(share: float, total: int) -> int:
    return share if isinstance(share, int) else round(share * total)


def hold_out(
    units: Units, free: np.ndarray, share: float, leave_units: int = 1, turn: np.ndarray | int = 0
) -> np.ndarray:
    """Which of the `free` units form a set with that share of all examples. Units with a lower `turn` go first.

    Each stratum keeps `leave_units` units for the other sets, or one for training if it has too few for that.
    """
    available = np.array([free[units.holding(stratum)[0]].sum() for stratum in range(len(units.totals))])
    examples, entries = int(units.sizes.sum()), int(units.totals.sum())
    quotas = _apportion(example_count(share, examples) * entries // examples, units.totals)
    if isinstance(share, float):
        quotas = np.maximum(quotas, available > leave_units)  # even a tiny stratum is scored
    # A block of equal rows would make a score that rests on one example, so smaller units go first.
    blocks = units.exceeding(quotas / 2) & (units.sizes > BLOCK_RATIO * np.median(units.sizes))
    rank = turn + blocks * (np.max(turn) + 1)
    queues = {}
    for stratum in units.rarest_first:
        queue, counts = units.holding(stratum)
        queues[stratum] = queue[rank[queue].argsort(kind="stable")]
        if 2 * counts.max() > counts.sum():  # most of the stratum is one unit, so leave some of the others to train on
            others = counts[free[queue] & (counts < counts.max())].sum()
            quotas[stratum] = min(quotas[stratum], (others + 1) // 2)

    chosen = Selection(units, free, quotas, available - np.where(available > leave_units, leave_units, 1))
    chosen.fill(queues, chosen.nearly_fits)
    chosen.fill(queues, chosen.improves)
    _add_absent_strata(chosen, queues, quotas)
    return free & ~chosen.free


def _add_absent_strata(chosen: Selection, queues: dict[int, np.ndarray], quotas: np.ndarray) -> None:
    """Gives a unit to each stratum whose units were all too large, unless its other strata would swell the set."""
    for stratum, queue in queues.items():
        if chosen.room[stratum] == quotas[stratum] > 0:
            unit = max(filter(chosen.allows, queue[chosen.free[queue]]), key=chosen.gain, default=None)
            if unit is None:
                continue
            size = quotas.sum() - sum(chosen.room)
            mixed = len(list(chosen.units.content(unit))) > 1
            if not mixed or not size or size + chosen.units.sizes[unit] <= 2 * quotas.sum():
                chosen.take(unit)


def _apportion(total: int, sizes: np.ndarray) -> np.ndarray:
    """Whole numbers in proportion to `sizes` that add up to `total`, by largest remainder."""
    quotas, remainders = np.divmod(total * sizes, sizes.sum())
    quotas[np.argsort(-remainders, kind="stable")[: total - quotas.sum()]] += 1
    return quotas


def deal_folds(units: Units, folds: int) -> np.ndarray:
    """The fold in which each unit is tested.

    Units too large for one fold are placed first, and the others fill the folds in turn up to an even level.
    """
    fold_of = np.full(len(units), -1)
    _place_where_scarce(units, fold_of, folds, np.flatnonzero(units.exceeding(np.ceil(units.totals / folds))))
    queues = {stratum: units.holding(stratum)[0] for stratum in units.rarest_first}
    for fold, quotas in enumerate(_even_quotas(_counts_by_fold(units, fold_of, folds), units.totals)):
        chosen = Selection(units, fold_of < 0, quotas, most_units=quotas)
        chosen.fill(queues, chosen.fits)
        fold_of[(fold_of < 0) & ~chosen.free] = fold
    _place_where_scarce(units, fold_of, folds, np.flatnonzero(fold_of < 0))
    return fold_of


def _counts_by_fold(units: Units, fold_of: np.ndarray, folds: int) -> np.ndarray:
    return np.array([(fold_of == fold) @ units.counts for fold in range(folds)])


def _place_where_scarce(units: Units, fold_of: np.ndarray, folds: int, unplaced: np.ndarray) -> None:
    """Puts each unit in the fold that has the least of its strata, and among equals in that with the fewest units."""
    counts = _counts_by_fold(units, fold_of, folds)
    members = np.bincount(fold_of[fold_of >= 0], minlength=folds)
    for unit in unplaced:
        held, added = np.array(list(units.content(unit))).T
        overlap = (counts[:, held] * added / units.totals[held] ** 2).sum(axis=1)
        fold_of[unit] = fold = np.lexsort((members, overlap))[0]
        counts[fold, held] += added
        members[fold] += 1


def _even_quotas(placed: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """(folds, strata): how many more examples bring the folds to an even level, given those already `placed`."""
    folds, count = placed.shape
    quotas = np.zeros_like(placed)
    for stratum, counts in enumerate(placed.T):
        # The first folds get the remainder, so each stratum starts at another fold.
        filled = np.roll(np.arange(folds), -(stratum * folds // count))
        while True:
            level, remainder = divmod(totals[stratum] - counts.sum() + counts[filled].sum(), len(filled))
            if counts[filled].max() <= level:
                break
            filled = filled[counts[filled] <= level]
        quotas[filled, stratum] = level - counts[filled] + (np.arange(len(filled)) < remainder)
    return quotas
