"""What each section of a run's page is worked out from."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from steadfit.data.store import Store
from steadfit.inputs.interface import Preview
from steadfit.machine import thread_map
from steadfit.models.trained.predictor import Predictor
from steadfit.schema.processed import SplitName
from steadfit.statistics.intervals import ALPHA, Interval, student
from steadfit.targets import Targets
from steadfit.tasks.registry import stored_targets

ANSWERS = 40_000  # that the model is asked for, over all columns. Rows and repeats are cut to fit.
MIN_ROWS, MAX_REPEATS = 100, 10


@dataclass(frozen=True)
class BestSeed:
    """The seed that was best on validation."""

    predictor: Predictor
    store: Store
    all_outputs: dict[SplitName, np.ndarray]  # (seeds, examples, width)
    place: int  # among those seeds
    predicted: np.ndarray  # for the test examples
    folder: Path  # for a section's own file

    def outputs(self, split: SplitName = "test") -> np.ndarray:
        return self.all_outputs[split][self.place]

    @property
    def rows(self) -> np.ndarray:
        return self.store.held_out("test")[0]

    @cached_property
    def targets(self) -> Targets:
        """Of the test examples."""
        return stored_targets(self.store, self.rows)

    @property
    def left_out(self) -> set[str]:
        """The stored columns that the model does not read: identifiers, and those in the run's own `ignore`."""
        return set(self.store.cells.columns) - {column.name for column in self.predictor.manifest.columns}

    @cached_property
    def importance(self) -> dict[str, Interval]:
        return column_importance(self.predictor, self.store)

    def preview(self, row: int) -> Preview:
        """With the most important columns first."""
        own, places = self.store.preview(row), {name: place for place, name in enumerate(self.importance)}
        return own._replace(cells=sorted(own.cells, key=lambda cell: places.get(cell[0], len(places))))


def column_importance(predictor: Predictor, store: Store) -> dict[str, Interval]:
    """The most important first. The intervals hold for all columns at once, so that no column of noise stands out."""
    kind, task = predictor.kind, predictor.task
    names = [*dict.fromkeys(name for spec in predictor.manifest.inputs for name in kind.parts(spec))]
    if not names or getattr(predictor.manifest.inputs[0], "is_one_text", False):
        return {}
    random, (rows, folds) = np.random.default_rng(0), store.held_out("val")
    chosen = np.sort(random.permutation(len(rows))[: max(MIN_ROWS, ANSWERS // len(names))])
    rows, folds = rows[chosen], folds[chosen]
    repeats = int(np.clip(ANSWERS // (len(names) * len(rows)), 1, MAX_REPEATS))
    rises = {name: np.zeros(len(rows)) for name in names}

    def in_fold(fold: int) -> None:
        model, own, random = predictor.folds[fold].for_split("val"), folds == fold, np.random.default_rng(fold)
        x, y = encoded[fold], store.y[rows[own]]
        before, shuffled = task.losses(y, model.outputs_of(x)), np.tile(x, (repeats, 1))
        for name, block in kind.parts(model.input).items():
            shuffled[:, block] = x[:, block][np.concatenate([random.permutation(len(x)) for _ in range(repeats)])]
            after = task.losses(np.concatenate([y] * repeats), model.outputs_of(shuffled)).reshape(repeats, -1)
            shuffled[:, block] = np.tile(x[:, block], (repeats, 1))
            rises[name][own] = after.mean(0) - before

    encoded = {own: predictor.folds[own].encode(store.x.take(rows[folds == own], axis=0)) for own in np.unique(folds)}
    thread_map(in_fold, [*encoded])

    units = store.groups(rows)  # a group's rows, and a row that several folds validate on, are one observation
    degrees = max(int(units.max()), 1)
    quantile, intervals = student(degrees, ALPHA / len(names)), {}
    for name, rise in sorted(rises.items(), key=lambda item: -item[1].mean()):
        mean = float(rise.mean())
        margin = (
            quantile * float(np.linalg.norm(np.bincount(units, rise - mean))) * (1 + 1 / degrees) ** 0.5 / len(rise)
        )
        intervals[name] = Interval(mean, mean - margin, mean + margin)
    return intervals
