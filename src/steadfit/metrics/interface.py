"""What intervals, verdicts, pages and "best" need to know of a metric."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from steadfit.metrics import jackknife
from steadfit.weighting import Weights, weights_of, with_mean_one


class Predictions(NamedTuple):
    """One model's answers, beside the true ones."""

    targets: np.ndarray
    outputs: np.ndarray  # (examples, width). For classes, these are log-probabilities.
    predicted: np.ndarray  # what was decided from the outputs
    positive: int = 1  # the class of interest, where there are two
    weights: Weights = None  # how much each example counts

    def take(self, rows: np.ndarray | slice) -> "Predictions":
        arrays = self.targets[rows], self.outputs[rows], self.predicted[rows]
        return Predictions(*arrays, self.positive, weights_of(self.weights, rows))

    @property
    def scaled_weights(self) -> np.ndarray:
        """The weights with a mean of one."""
        return with_mean_one(self.weights, len(self.targets))

    def mean(self, values: np.ndarray) -> float:
        """Returns the weighted mean of one value for each example."""
        return float(np.average(values.astype(float, copy=False), weights=self.weights))


class Span(Protocol):
    """An interval. Its class is in `statistics`, which this package may not import."""

    @property
    def low(self) -> float: ...

    @property
    def high(self) -> float: ...


def evenly(targets: np.ndarray, positive: int, weights: np.ndarray) -> np.ndarray:
    return weights


@dataclass(frozen=True, eq=False)
class Metric:
    """`best` and `worst` give both its bounds and its direction. One with two finite bounds is a share from 0 to 1."""

    name: str  # in settings and files
    title: str  # in sentences
    score: Callable[[Predictions], float] = field(repr=False)
    # The score with each group left out in turn, given each example's group.
    without: Callable[[Predictions, np.ndarray], np.ndarray] = field(repr=False)
    meaning: str = ""  # what it measures, for a reader who has not met it. It follows "is".
    best: float = 1
    worst: float = 0
    percent: bool = False  # it is shown in percent
    decided: bool = False  # it reads the predicted answers, so a threshold changes it
    ranking: bool = False  # it reads only the order of the examples, and needs two classes
    relative: bool = False  # its size depends on the targets, as that of an error in dollars does

    # The rest is for `statistics`.
    # How much of the score each example carries, given the targets, the positive class and the examples' weights.
    emphasis: Callable[[np.ndarray, int, np.ndarray], np.ndarray] = field(default=evenly, repr=False)
    answers: Callable[[np.ndarray], float] = field(default=lambda _: 1, repr=False)  # how many one example counts for
    mistake: float = 1  # about the most that one example can cost. If `relative`, in multiples of the mean error.
    # For squared errors: the score if this share of the examples were large failures, which a small sample may lack.
    with_failures: Callable[[Predictions, float], float] | None = field(default=None, repr=False)
    # The score of random answers for some targets and their weights, if it can beat a constant's.
    at_random: Callable[[np.ndarray, np.ndarray], float] | None = None
    # For one point of a curve, the metric of the whole curve. `without` then gives the scores of a bootstrap.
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
        """Returns what epochs, seeds, runs and trials are ranked by, the highest first. The loss only breaks ties."""
        return self.direction * score - 1e-9 * loss / (1 + abs(loss))

    def show(self, score: float) -> str:
        if self.percent:
            return f"{100 * score:.2f}%"
        return significant(score) if self.relative else f"{score:.4f}"

    def gap(self, size: float, sign: str = "") -> str:
        """Shows a difference of two scores, in percentage points if they are in percent."""
        if self.relative:
            return significant(size, 3, sign)
        size = round(size, 4) + 0.0  # adding zero turns -0.0 into 0.0
        return f"{100 * size:{sign}.2f}" if self.percent else f"{size:{sign}.4f}"

    def span(self, interval: Span) -> str:
        ends = (interval.low, interval.high)
        if self.relative:
            return " to ".join(significant(end, 3) for end in ends)
        return " to ".join(f"{100 * end:.1f}" if self.percent else f"{end:.3f}" for end in ends)


def mean_metric(name: str, title: str, each: Callable[[Predictions], np.ndarray], **traits: Any) -> Metric:
    """Makes a metric that is the mean of one value for `each` example."""
    return Metric(
        name,
        title,
        lambda answers: answers.mean(each(answers)),
        lambda answers, groups: jackknife.mean_without(groups, each(answers), answers.scaled_weights),
        **traits,
    )


def significant(value: float, digits: int = 4, sign: str = "") -> str:
    """Shows a number with at least that many significant digits, as in 26,078 or 0.004441."""
    if not 1e-6 < abs(value) < 1e15:
        return f"{value + 0.0:{sign}.{digits}g}"
    return f"{value:{sign},.{max(0, digits - 1 - math.floor(math.log10(abs(value))))}f}"
