"""A stored dataset as each fold's models see it."""

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from steadfit.inputs.batch import chunks
from steadfit.metrics.goals import asked_for
from steadfit.schema.inputs import Input
from steadfit.schema.run import RunSettings
from steadfit.tasks.registry import dataset_metric, task_of

if TYPE_CHECKING:
    from steadfit.data.store import Store  # which imports pandas, and `configure` does without that

SAMPLE = 2000  # training rows that give the training loss of a model with no learning curve
ALL_FOLDS_BYTES = 2**28  # of encoded data, up to which every fold stays in memory


class Fold(NamedTuple):
    number: int
    x: np.ndarray  # the whole dataset, encoded as this fold's training rows decide
    y: np.ndarray
    train_rows: np.ndarray
    val_rows: np.ndarray

    @property
    def sample_rows(self) -> np.ndarray:
        return self.train_rows[:: len(self.train_rows) // SAMPLE + 1]

    def outputs(self, model: Callable[[np.ndarray], np.ndarray], rows: np.ndarray) -> np.ndarray:
        return np.concatenate([model(self.x[rows[part]]) for part in chunks(len(rows), self.x[0].nbytes)])


class Folds:
    def __init__(self, store: "Store", settings: RunSettings) -> None:
        self.store, self.ignore = store, settings.ignore
        self.task, self.kind = task_of(store.info), store.kind
        self.metric, self.goal = dataset_metric(store.info, settings.metric), asked_for(settings.threshold)
        self.measure = self.goal.metric if self.goal else self.metric  # what the run asks to be good at
        held_out = [store.held_out("test")[0], *(store.rows("val", number) for number in range(len(self)))]
        self.task.check(self.metric, settings, [store.y[rows] for rows in held_out])
        self.coverage = settings.coverage
        self.input = cache(self._fit_input)
        self._encoded: dict[int, Fold] = {}

    def __len__(self) -> int:
        return self.store.info.folds

    def __getitem__(self, number: int) -> Fold:
        if number not in self._encoded:
            store = self.store
            if any(fold.x.nbytes * len(self) > ALL_FOLDS_BYTES for fold in self._encoded.values()):
                self._encoded.clear()
            y, rows = self.targets(number), store.rows("train", number)
            x = self.kind.encode_for_fit(store.x, self.input(number), rows, y[rows])
            self._encoded[number] = Fold(number, x, y, rows, store.rows("val", number))
        return self._encoded[number]

    def targets(self, number: int) -> np.ndarray:
        return self.task.for_fit(self.store.y, self.store.rows("train", number))

    def _fit_input(self, number: int) -> Input:
        store, rows = self.store, self.store.rows("train", number)
        return self.kind.fit(store.info.input, store.x, rows, self.targets(number)[rows], self.ignore)
