"""Which factors of a grid matter, and where one's effect depends on another: "Effects" in docs/statistics.md."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
from pydantic import JsonValue

from steadfit.schema.base import Frozen
from steadfit.schema.grid import Factor
from steadfit.statistics.intervals import Interval, SeedScores, TestSet
from steadfit.statistics.verdicts import Difference, PairedGap, judged_together

MAIN_ALPHA, INTERACTION_ALPHA = 0.035, 0.015  # together, a grid's chance of any false verdict


class Effect(Frozen):
    """One value of a factor minus another, as a mean over all values of the other factors."""

    factor: str
    value: JsonValue
    against: JsonValue  # the factor's first value, unless all of that one's cells diverged
    difference: Difference | None  # None if no pair of cells is left to compare
    left_out: int = 0  # pairs of cells, since one of the two diverged


class Interaction(Frozen):
    """An effect that changes with the value of the `other` factor."""

    factor: str
    value: JsonValue
    against: JsonValue
    other: str
    at: list[tuple[JsonValue, Difference]]  # the effect at each value of `other`


class Effects:
    """Tests a grid's cells, which are in the order of `cell_values`. One that diverged is None."""

    def __init__(self, test_set: TestSet, factors: list[Factor], cells: Sequence[SeedScores | None]) -> None:
        self.test_set, self.factors, self.cells = test_set, factors, cells
        self.numbers = np.arange(len(cells)).reshape([len(factor.values) for factor in factors])
        self.finished = np.array([cell is not None for cell in cells])

    def main(self) -> list[Effect]:
        effects: list[dict[str, Any]] = []
        gaps = {}  # by the place in `effects`
        for axis, factor in enumerate(self.factors):
            by_value = np.moveaxis(self.numbers, axis, 0).reshape(len(factor.values), -1)
            first = self._first(axis)
            for place, value in enumerate(factor.values):
                if place != first:
                    both = self.finished[by_value[[place, first]]].all(axis=0)
                    if both.any():
                        gaps[len(effects)] = self._gap(*map(self._mean, by_value[[place, first]][:, both]))
                    named = {"factor": factor.name, "value": value, "against": factor.values[first]}
                    effects.append(named | {"left_out": int(np.sum(~both))})
        differences = dict(zip(gaps, judged_together([*gaps.values()], MAIN_ALPHA), strict=True))
        return [Effect(**effect, difference=differences.get(place)) for place, effect in enumerate(effects)]

    def interactions(self) -> list[Interaction]:
        varied = [axis for axis, factor in enumerate(self.factors) if len(factor.values) > 1]
        # Of a pair, the factor with fewer values comes first, since its effect makes the shorter sentence.
        pairs = [*combinations(sorted(varied, key=lambda axis: (self.numbers.shape[axis], -axis)), 2)]
        return [*filter(None, (self._interaction(*pair, INTERACTION_ALPHA / len(pairs)) for pair in pairs))]

    def _interaction(self, axis: int, other_axis: int, alpha: float) -> Interaction | None:
        """Asks whether an effect at one value of the other factor differs from its mean at the rest.

        Only if so are the effects at each value tested, so those tests can use the same `alpha` again.
        """
        factor, other, first = self.factors[axis], self.factors[other_axis], self._first(axis)
        numbers = np.moveaxis(self.numbers, (axis, other_axis), (0, 1)).reshape(
            len(factor.values), len(other.values), -1
        )
        gaps: dict[tuple[int, int], PairedGap] = {}  # by the places of both values
        tests: list[tuple[float, int]] = []  # a p-value, and the place of the factor's value
        for place in range(len(factor.values)):
            means = self._means_at_each(numbers[[place, first]]) if place != first else {}
            gaps |= {(place, level): self._gap(*pair) for level, pair in means.items()}
            if len(means) > 1:
                levels = [*means] if len(means) > 2 else [*means][:1]  # of two, each gives the same test
                tests += [(self._departure(means, level).p_value(), place) for level in levels]
        p_value, clearest = min(tests, default=(1, 0))
        if p_value * max(1, len(tests)) >= alpha or self.test_set.group_count < 2:
            return None
        differences = dict(zip(gaps, judged_together([*gaps.values()], alpha), strict=True))
        return Interaction(
            factor=factor.name,
            value=factor.values[clearest],
            against=factor.values[first],
            other=other.name,
            at=[(other.values[level], found) for (place, level), found in differences.items() if place == clearest],
        )

    def _means_at_each(self, numbers: np.ndarray) -> dict[int, tuple[SeedScores, SeedScores]]:
        """`numbers` is (two values, the other factor's values, the rest). All means cover the same of the rest."""
        both = self.finished[numbers].all(axis=0)
        levels = np.flatnonzero(both.any(axis=1))
        rest = both[levels].all(axis=0)
        if not rest.any():
            return {}
        return {
            int(level): (self._mean(numbers[0, level, rest]), self._mean(numbers[1, level, rest])) for level in levels
        }

    def _departure(self, means: dict[int, tuple[SeedScores, SeedScores]], level: int) -> PairedGap:
        """Returns half of (a - b) - (c - d), where a and b are at this level, and c and d the means at the others."""
        a, b = means[level]
        c, d = map(SeedScores.mean, zip(*(pair for place, pair in means.items() if place != level), strict=True))
        return self._gap(SeedScores.mean([a, d]), SeedScores.mean([b, c]))

    def _first(self, axis: int) -> int:
        """Returns the place of the factor's first value that has a finished cell."""
        by_value = np.moveaxis(self.finished[self.numbers], axis, 0)
        return int(by_value.reshape(len(by_value), -1).any(axis=1).argmax())

    def _mean(self, numbers: np.ndarray) -> SeedScores:
        return SeedScores.mean([*filter(None, (self.cells[number] for number in numbers))])

    def _gap(self, ours: SeedScores, theirs: SeedScores) -> PairedGap:
        return PairedGap(self.test_set, self.test_set.over_seeds(ours), self.test_set.over_seeds(theirs))


class CellScores(Frozen):
    validation: float
    test: Interval
    seed_scores: list[float]  # on test
    parameters: int


class GridResult(Frozen):
    """The `grid` in `seeds.json`."""

    cells: list[CellScores | None]  # None where one diverged
    effects: list[Effect]
    interactions: list[Interaction]
