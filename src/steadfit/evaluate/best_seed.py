"""What each section of a run's page is worked out from."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from steadfit.bundle.predictor import Predictor
from steadfit.data.store import Store
from steadfit.evaluate.importance import column_importance
from steadfit.inputs.interface import Preview
from steadfit.schema.processed import SplitName
from steadfit.statistics.intervals import Interval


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
