"""Shares out each class in proportion, as far as units allow: the copies or the group that must stay together.

Units are numbered in the order of their queue. A unit counts for every class that it holds, by its examples of it.
"""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.sparse import coo_array

BLOCK_RATIO = 5  # a unit this many times the median size is held out last


class Units:
    def __init__(self, unit_of: np.ndarray, y: np.ndarray) -> None:
        self.counts = coo_array((np.ones(len(y), np.int64), (unit_of, y))).tocsc()  # (units, classes)
        self.sizes = np.bincount(unit_of)
        self.class_sizes = np.bincount(y)
        self.rarest_first = [label for label in self.class_sizes.argsort(kind="stable") if self.class_sizes[label]]
        self.typical_counts = {label: float(np.median(self.holding(label)[1])) for label in self.rarest_first}
        rows = self.counts.tocsr()
        self._starts, self._labels, self._counts = rows.indptr.tolist(), rows.indices.tolist(), rows.data.tolist()

    def __len__(self) -> int:
        return len(self.sizes)

    def holding(self, label: int) -> tuple[np.ndarray, np.ndarray]:
        """The units that hold the class, in order, and how many of its examples each has."""
        part = slice(*self.counts.indptr[label : label + 2])
        return self.counts.indices[part], self.counts.data[part]

    def content(self, unit: int) -> Iterator[tuple[int, int]]:
        """Each class in the unit, with its number of examples."""
        part = slice(self._starts[unit], self._starts[unit + 1])
        return zip(self._labels[part], self._counts[part], strict=True)

    def exceeding(self, limits: np.ndarray) -> np.ndarray:
        """Whether each unit holds more of some class than that class's limit."""
        over = self.counts.data > np.repeat(limits, np.diff(self.counts.indptr))
        return np.bincount(self.counts.indices[over], minlength=len(self)) > 0


class Selection:
    """A set of units that is being filled up to a quota for each class."""

    def __init__(self, units: Units, free: np.ndarray, quotas: np.ndarray, most_units: np.ndarray) -> None:
        self.units = units
        self.free = free.copy()
        self.room: list[int] = quotas.tolist()  # by class; negative once over the quota
        self.units_left: list[int] = most_units.tolist()  # by class: how many more units that hold it may be taken

    def take(self, unit: int) -> None:
        self.free[unit] = False
        for label, count in self.units.content(unit):
            self.room[label] -= count
            self.units_left[label] -= 1

    def allows(self, unit: int) -> bool:
        return all(self.units_left[label] > 0 for label, _ in self.units.content(unit))

    def fits(self, unit: int) -> bool:
        for label, count in self.units.content(unit):
            if count > self.room[label] or self.units_left[label] <= 0:
                return False
        return True

    def gain(self, unit: int) -> float:
        """How much the unit would lower the squared distance from the quotas, each relative to its class's size."""
        sizes = self.units.class_sizes
        return sum(count * (2 * self.room[c] - count) / sizes[c] ** 2 for c, count in self.units.content(unit))

    def improves(self, unit: int) -> bool:
        return self.gain(unit) > 0 and self.allows(unit)

    def nearly_fits(self, unit: int) -> bool:
        """Going a little over the quota is steadier than searching far down the queue for a unit that fits exactly."""
        if self.fits(unit):
            return True
        typical = self.units.typical_counts
        near = all(2 * (count - self.room[c]) < typical[c] for c, count in self.units.content(unit))
        return near and self.improves(unit)

    def fill(self, queues: dict[int, np.ndarray], accepts: Callable[[int], bool]) -> None:
        """Takes the acceptable units from each class's queue until the class has its quota."""
        for label, queue in queues.items():
            for unit in queue[self.free[queue]].tolist():
                if self.room[label] <= 0:
                    break
                if accepts(unit):
                    self.take(unit)


def example_count(share: float, total: int) -> int:
    return share if isinstance(share, int) else round(share * total)


def hold_out(
    units: Units, free: np.ndarray, share: float, leave_units: int = 1, turn: np.ndarray | int = 0
) -> np.ndarray:
    """Which of the `free` units form a set with that share of all examples. Units with a lower `turn` go first.

    Each class keeps `leave_units` units for the other sets, or one for training if it has too few for that.
    """
    available = np.array([free[units.holding(label)[0]].sum() for label in range(len(units.class_sizes))])
    quotas = _apportion(example_count(share, int(units.class_sizes.sum())), units.class_sizes)
    if isinstance(share, float):
        quotas = np.maximum(quotas, available > leave_units)  # even a tiny class is scored
    # A block of equal rows would make a score that rests on one example, so smaller units go first.
    blocks = units.exceeding(quotas / 2) & (units.sizes > BLOCK_RATIO * np.median(units.sizes))
    rank = turn + blocks * (np.max(turn) + 1)
    queues = {}
    for label in units.rarest_first:
        queue, counts = units.holding(label)
        queues[label] = queue[rank[queue].argsort(kind="stable")]
        if 2 * counts.max() > counts.sum():  # most of the class is one unit, so leave some of the others to train on
            others = counts[free[queue] & (counts < counts.max())].sum()
            quotas[label] = min(quotas[label], (others + 1) // 2)

    chosen = Selection(units, free, quotas, available - np.where(available > leave_units, leave_units, 1))
    chosen.fill(queues, chosen.nearly_fits)
    chosen.fill(queues, chosen.improves)
    _add_absent_classes(chosen, queues, quotas)
    return free & ~chosen.free


def _add_absent_classes(chosen: Selection, queues: dict[int, np.ndarray], quotas: np.ndarray) -> None:
    """A class whose units are all too large still gets one, unless the other classes in it would swell the set."""
    for label, queue in queues.items():
        if chosen.room[label] == quotas[label] > 0:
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
    _place_where_scarce(units, fold_of, folds, np.flatnonzero(units.exceeding(np.ceil(units.class_sizes / folds))))
    queues = {label: units.holding(label)[0] for label in units.rarest_first}
    for fold, quotas in enumerate(_even_quotas(_counts_by_fold(units, fold_of, folds), units.class_sizes)):
        chosen = Selection(units, fold_of < 0, quotas, most_units=quotas)
        chosen.fill(queues, chosen.fits)
        fold_of[(fold_of < 0) & ~chosen.free] = fold
    _place_where_scarce(units, fold_of, folds, np.flatnonzero(fold_of < 0))
    return fold_of


def _counts_by_fold(units: Units, fold_of: np.ndarray, folds: int) -> np.ndarray:
    return np.array([(fold_of == fold) @ units.counts for fold in range(folds)])


def _place_where_scarce(units: Units, fold_of: np.ndarray, folds: int, unplaced: np.ndarray) -> None:
    """Puts each unit in the fold that has the least of its classes, and among equals in that with the fewest units."""
    counts = _counts_by_fold(units, fold_of, folds)
    members = np.bincount(fold_of[fold_of >= 0], minlength=folds)
    for unit in unplaced:
        labels, own = np.array(list(units.content(unit))).T
        overlap = (counts[:, labels] * own / units.class_sizes[labels] ** 2).sum(axis=1)
        fold_of[unit] = fold = np.lexsort((members, overlap))[0]
        counts[fold, labels] += own
        members[fold] += 1


def _even_quotas(placed: np.ndarray, class_sizes: np.ndarray) -> np.ndarray:
    """(folds, classes): how many more examples bring the folds to an even level, given those already `placed`."""
    folds, classes = placed.shape
    quotas = np.zeros_like(placed)
    for label, counts in enumerate(placed.T):
        # The first folds get the remainder, so each class starts at another fold.
        filled = np.roll(np.arange(folds), -(label * folds // classes))
        while True:
            level, remainder = divmod(class_sizes[label] - counts.sum() + counts[filled].sum(), len(filled))
            if counts[filled].max() <= level:
                break
            filled = filled[counts[filled] <= level]
        quotas[filled, label] = level - counts[filled] + (np.arange(len(filled)) < remainder)
    return quotas
