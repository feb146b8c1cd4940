"""What intervals, verdicts, pages and "best" need to know of a metric."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np


class Predictions(NamedTuple):
    """One model's answers, beside the true ones."""

    targets: np.ndarray
    outputs: np.ndarray  # (examples, width). For classes, these are log-probabilities.
    predicted: np.ndarray  # what was decided from the outputs
    positive: int = 1  # the class of interest, where there are two

    def take(self, rows: np.ndarray | slice) -> "Predictions":
        return Predictions(self.targets[rows], self.outputs[rows], self.predicted[rows], self.positive)


class Span(Protocol):
    @property
    def low(self) -> float: ...

    @property
    def high(self) -> float: ...


def evenly(targets: np.ndarray, positive: int) -> np.ndarray:
    return np.ones(len(targets))


@dataclass(frozen=True, eq=False)
class Metric:
    """`best` and `worst` give both its bounds and its direction. One with two finite bounds is a share from 0 to 1."""

    name: str  # in settings and files
    title: str  # in sentences
    score: Callable[[Predictions], float] = field(repr=False)
    # The score with each group left out in turn, given each example's group.
    without: Callable[[Predictions, np.ndarray], np.ndarray] = field(repr=False)
    best: float = 1
    worst: float = 0
    percent: bool = False  # how it is shown
    weights: Callable[[np.ndarray, int], np.ndarray] = field(default=evenly, repr=False)  # of each example in it
    answers: Callable[[np.ndarray], float] = field(default=lambda _: 1, repr=False)  # that one example counts for
    mistake: float = 1  # about the most that one example can cost
    relative: bool = False  # its size depends on the targets, so `mistake` is a multiple of the distance from `best`
    decided: bool = False  # it reads the predicted answers, so a threshold changes it
    ranking: bool = False  # it reads only the order of the examples, and needs two classes
    # Of squared errors: the score if this share of the examples were failures, of a size that the sample need not show.
    with_failures: Callable[[Predictions, float], float] | None = field(default=None, repr=False)
    at_random: Callable[[np.ndarray], float] | None = None  # the score of random answers, if it can beat a constant's
    # It is one point of a curve, so `without` gives resamples. This metric is that of the whole curve.
    curve: "Metric | None" = None

    @property
    def direction(self) -> int:
        """1 if higher is better, and -1 if lower is."""
        return 1 if self.best > self.worst else -1

    @property
    def bounds(self) -> tuple[float, float]:
        return min(self.best, self.worst), max(self.best, self.worst)

    @property
    def is_share(self) -> bool:
        return math.isfinite(self.worst)

    def merit(self, score: float, loss: float) -> float:
        """The highest wins, among epochs, seeds, runs and trials alike. The loss only breaks ties."""
        return self.direction * score - 1e-9 * loss / (1 + abs(loss))

    def show(self, score: float) -> str:
        return f"{100 * score:.2f}%" if self.percent else significant(score) if self.relative else f"{score:.4f}"

    def gap(self, size: float, sign: str = "") -> str:
        """In percentage points, where the metric is in percent."""
        if self.relative:
            return significant(size, 3, sign)
        size = round(size, 4) + 0.0  # adding zero turns -0.0 into 0.0
        return f"{100 * size:{sign}.2f}" if self.percent else f"{size:{sign}.4f}"

    def span(self, interval: Span) -> str:
        ends = (interval.low, interval.high)
        if self.relative:
            return " to ".join(significant(end, 3) for end in ends)
        return " to ".join(f"{100 * end:.1f}" if self.percent else f"{end:.3f}" for end in ends)


def significant(value: float, digits: int = 4, sign: str = "") -> str:
    """With at least that many digits, as in 26,078 or 0.004441."""
    if not 1e-6 < abs(value) < 1e15:
        return f"{value + 0.0:{sign}.{digits}g}"
    return f"{value:{sign},.{max(0, digits - 1 - math.floor(math.log10(abs(value))))}f}"
