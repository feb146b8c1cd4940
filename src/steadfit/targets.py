"""The targets of some examples, with their groups and weights. They have one of three forms, which each task names."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, assert_never

import numpy as np

from steadfit.weighting import Weights, effective, weights_of, with_mean_one

if TYPE_CHECKING:
    from steadfit.schema.processed import TargetForm  # it imports pydantic, which the training loop does without

JOIN = ";"  # between the labels of one example
MOST_RANGES = 10  # that numbers are cut into, to stratify a split
RANGE_SIZE = 20  # the fewest examples in one


@dataclass(frozen=True, eq=False)
class Targets:
    """What `y` holds depends on `form`:

    classes   (examples,) indices into the classes
    numbers   (examples,) floats
    labels    (examples, labels) of 0 and 1
    """

    form: TargetForm
    y: np.ndarray
    groups: np.ndarray  # a number for each example. Those with the same number are not independent of each other.
    weights: Weights = None  # how much each example counts

    @classmethod
    def of(cls, form: TargetForm, y: np.ndarray, groups: np.ndarray | None = None, weights: Weights = None) -> Targets:
        """Without `groups`, the examples are independent."""
        return cls(form, y, np.arange(len(y)) if groups is None else groups, weights)

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: np.ndarray | slice) -> Targets:
        return Targets(self.form, self.y[rows], self.groups[rows], weights_of(self.weights, rows))

    @property
    def scaled_weights(self) -> np.ndarray:
        """The weights with a mean of one."""
        return with_mean_one(self.weights, len(self))

    @property
    def effective_weights(self) -> np.ndarray:
        """The weights in a sum that a fixed penalty is set against. Uneven ones are weaker evidence."""
        return effective(self.weights, len(self))

    def renumbered(self) -> Targets:
        """The targets with no gap in the numbers of the classes. `take` may have left one."""
        return replace(self, y=np.unique(self.y, return_inverse=True)[1]) if self.form == "classes" else self

    def strata(self) -> np.ndarray:
        """A whole number from 0 for each example. A sample should have its share of each."""
        match self.form:
            case "classes":
                return self.y
            case "numbers":
                return number_ranges(self.y)
            case "labels":
                return rarest_labels(self.y)
            case _:
                assert_never(self.form)

    def as_one_column(self) -> Targets:
        """The targets with one value for each example. Of several labels the commonest is kept, as two classes."""
        if self.form != "labels":
            return self
        return replace(self, form="classes", y=self.y[:, self.y.sum(axis=0).argmax()])


def number_ranges(y: np.ndarray) -> np.ndarray:
    """Cuts numbers into ranges with about as many each, and gives each one's range. Equal numbers share a range."""
    count = int(np.clip(len(y) // RANGE_SIZE, 1, MOST_RANGES))
    return np.unique(np.searchsorted(np.sort(y), y) * count // len(y), return_inverse=True)[1]


def rarest_labels(y: np.ndarray) -> np.ndarray:
    """Each example's rarest label. An example with none gets the number after the last label's."""
    order = np.argsort(y.sum(axis=0), kind="stable")
    return np.where(y.any(axis=1), order[y[:, order].argmax(axis=1)], y.shape[1])


def join_labels(y: np.ndarray, labels: Sequence[str]) -> np.ndarray:
    """Each example's labels as one text, such as `anger;fear`."""
    names = np.array(labels, object)
    return np.array([JOIN.join(names[has_label]) for has_label in y.astype(bool)], object)


def label_matrix(cells: Sequence[str], labels: Sequence[str]) -> np.ndarray:
    """The reverse of `join_labels`."""
    places = {name: place for place, name in enumerate(labels)}
    y = np.zeros((len(cells), len(labels)), np.uint8)
    for row, cell in enumerate(cells):
        y[row, [places[name] for name in cell.split(JOIN) if name]] = 1
    return y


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
