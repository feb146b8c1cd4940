"""What a student learns from: its teacher's answers for real examples, and for made-up rows near them."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from steadfit.inputs.batch import Arrays, chunks, scratch_array, thinned, under
from steadfit.models.folds import Folds
from steadfit.models.interface import Estimator
from steadfit.models.registry import loaded
from steadfit.models.trained.weights import REFIT
from steadfit.schema.inputs import NumericColumn
from steadfit.weighting import Weights

MADE_UP_ROWS, MADE_UP_VALUES = 40_000, 2**25  # the most rows, and numbers in them all
NEIGHBOURS, SEARCHED_ROWS = 10, 10_000
FEWEST_LEVELS = 20  # a column with so many different numbers takes values between those of two rows


@dataclass(frozen=True)
class Teacher:
    """A trained run."""

    estimator: Estimator
    folds: Folds
    fits: list[list[Arrays]]  # by fold, and then by seed
    key: str  # a hash of all that decides them

    def answers(self, number: int, x: np.ndarray, with_refit: bool) -> np.ndarray:
        """Returns that fold's probabilities or predictions. The seeds take turns, so a student learns their mean."""
        task, by_seed = self.folds.task, self.fits[number]
        values = np.empty((len(x), task.width))
        for turn, arrays in enumerate(by_seed):
            used = arrays | under(REFIT, arrays) if with_refit else arrays
            model = loaded(self.estimator, self.folds, self.folds[number], used)
            rows = np.arange(turn, len(x), len(by_seed))
            for part in chunks(len(rows), x[0].nbytes):
                values[rows[part]] = task.values(task.activate(model.outputs(x[rows[part]])))[:, : task.width]
        return values


class Mixes(NamedTuple):
    """Made-up rows. Each lies between a real row and one of its neighbours, in any encoding of the two."""

    rows: np.ndarray
    neighbours: np.ndarray
    shares: dict[str, np.ndarray]  # for each column, how much each row takes from the neighbour

    def encoded(self, real: np.ndarray, parts: dict[str, list[int]]) -> np.ndarray:
        x = real[self.rows]
        for name, places in parts.items():
            if name in self.shares:
                x[:, places] += self.shares[name][:, None] * (real[self.neighbours[:, None], places] - x[:, places])
        return x


class Lesson(NamedTuple):
    x: np.ndarray  # as the student's fold encodes it: the examples to learn from, and then those of validation
    answers: np.ndarray  # the teacher's, for the former
    weights: Weights  # of all. An unlabelled example has the mean one, and a made-up row that of its real row.


class Lessons:
    """Makes each fold's lesson. The lesson of `None` is the whole teacher's, in the first fold's encoding."""

    def __init__(self, teacher: Teacher, folds: Folds) -> None:
        self.teacher, self.folds = teacher, folds
        self.of = lru_cache(maxsize=1)(self._make)

    def size(self, number: int | None) -> int:
        return sum(map(len, self._real_rows(number))) + self._made_up_count(number)

    def _real_rows(self, number: int | None) -> tuple[np.ndarray, np.ndarray]:
        """Returns the rows of the labelled examples that may be heard of, and of the unlabelled ones."""
        store = self.folds.store
        if number is None:
            return np.unique(store.held_out("train")[0]), np.arange(store.unlabelled_folds.shape[1])
        return store.rows("train", number), np.flatnonzero(store.unlabelled_folds[number])

    def _made_up_count(self, number: int | None) -> int:
        """Images get none, since `augment` varies them."""
        spec = self.folds.inputs[number or 0]
        return min(MADE_UP_ROWS, MADE_UP_VALUES // spec.shape[0]) if self.folds.kind.parts(spec) else 0

    def _make(self, number: int | None) -> Lesson:
        """A fold's teacher has not learnt from the validation examples, which calibrate the student."""
        folds, teacher, fold = self.folds, self.teacher, self.folds[number or 0]
        labelled, unlabelled = self._real_rows(number)
        real, size = len(labelled) + len(unlabelled), self.size(number)
        x = _encoded(folds, fold.number, labelled, unlabelled, size + len(fold.val_rows))
        x[size:] = fold.x[fold.val_rows]
        mixes = _mixes(folds, fold.number, x[:real], size - real) if size > real else None
        if mixes:
            x[real:size] = mixes.encoded(x[:real], folds.kind.parts(folds.inputs[fold.number]))
        answers = []
        for asked in range(len(folds)) if number is None else [number]:
            theirs = x[:size]
            if mixes:  # a table's encoding differs between folds and runs
                theirs = _encoded(teacher.folds, asked, labelled, unlabelled, size)
                theirs[real:] = mixes.encoded(theirs[:real], folds.kind.parts(teacher.folds.inputs[asked]))
            answers.append(teacher.answers(asked, theirs, with_refit=number is None))
        weights = fold.targets.weights
        if weights is not None:
            of_real = np.r_[weights[labelled], np.full(len(unlabelled), weights[labelled].mean())]
            weights = np.r_[of_real, of_real[mixes.rows] if mixes else [], weights[fold.val_rows]]
        return Lesson(x, np.mean(answers, axis=0), weights)


def _encoded(folds: Folds, number: int, labelled: np.ndarray, unlabelled: np.ndarray, length: int) -> np.ndarray:
    """Returns an array of that length, which starts with these examples as the fold encodes them.

    An unlabelled row is kept within the labelled rows' range. Beyond it, one mistyped cell could get an absurd answer.
    """
    fold = folds[number]
    x = (scratch_array if fold.has_pixels else np.empty)((length, *fold.x.shape[1:]), fold.x.dtype)
    for part in chunks(len(labelled), x[0].nbytes):
        x[: len(labelled)][part] = fold.x[labelled[part]]
    bounds = None if fold.has_pixels else (x[: len(labelled)].min(axis=0), x[: len(labelled)].max(axis=0))
    for part in chunks(len(unlabelled), x[0].nbytes):
        batch = folds.store.unlabelled.take(unlabelled[part], axis=0)
        encoded = folds.kind.encode(batch, folds.inputs[number])
        if number in folds.scorers:
            folds.scorers[number][0].fill(encoded, batch)
        if bounds:
            encoded = encoded.clip(*bounds)
        x[len(labelled) : len(labelled) + len(unlabelled)][part] = encoded
    return x


def _mixes(folds: Folds, number: int, real: np.ndarray, count: int) -> Mixes:
    """After MUNGE (Buciluǎ, Caruana and Niculescu-Mizil): a coin decides which of the two rows gives each cell."""
    from sklearn.neighbors import NearestNeighbors  # slow to import

    random = np.random.default_rng(number)
    spread = real.std(axis=0)
    is_flag = ((real == 0) | (real == 1)).all(axis=0)
    scaled = ((real - np.median(real, axis=0)) / np.where(is_flag | (spread == 0), 1, spread)).clip(-3, 3)
    rows, searched = np.resize(random.permutation(len(real)), count), thinned(np.arange(len(real)), SEARCHED_ROWS)
    starts, start_of = np.unique(rows, return_inverse=True)
    search = NearestNeighbors(n_neighbors=min(NEIGHBOURS + 1, len(searched))).fit(scaled[searched])
    nearest = searched[search.kneighbors(scaled[starts], return_distance=False)]  # the first is mostly the row itself
    neighbours = nearest[start_of, random.integers(min(1, nearest.shape[1] - 1), nearest.shape[1], count)]

    spec = folds.inputs[number]
    numeric = {column.name for column in spec.columns if isinstance(column, NumericColumn) and column.width == 1}
    shares = {}
    for name, places in folds.kind.parts(spec).items():
        share = random.random(count, np.float32)
        is_continuous = name in numeric and len(np.unique(real[:, places[0]])) >= FEWEST_LEVELS
        shares[name] = share if is_continuous else share.round()
    return Mixes(rows, neighbours, shares)
