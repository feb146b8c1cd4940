"""A model's answers for new labelled examples, and which of those it has seen before."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from steadfit.commands.outputs import print_warnings
from steadfit.data.read.new import Labelled, NewBatch
from steadfit.data.read.tables.special_columns import read_weights
from steadfit.data.read.targets.reader import label_reader
from steadfit.data.split import STRETCHES_IN_ONE_SPLIT
from steadfit.errors import UserError
from steadfit.models.trained.predictor import Predictor
from steadfit.models.trained.served import reader_for
from steadfit.schema.processed import Labelling
from steadfit.targets import Targets
from steadfit.tasks.interface import Judged
from steadfit.weighting import Weights, weights_of

BY_CHANCE = 0.001  # rows that equal training rows are taken for copies, if so many are less likely than this


class NewData(NamedTuple):
    path: Path
    labelling: Labelling
    sheet: str | None = None
    encoding: str = "utf-8"


class Answered(NamedTuple):
    """The arrays have an entry for each readable example with a label, unless its weight is 0."""

    predictor: Predictor
    path: Path
    new: Labelled
    rows: np.ndarray  # their places in `new`
    names: np.ndarray
    values: np.ndarray
    groups: np.ndarray | None
    weights: Weights
    seen: np.ndarray  # whether it equals an example that the model was trained or validated on
    by_chance: bool  # whether truly new examples would do so as often

    def judged(self, part: np.ndarray | slice = slice(None)) -> Judged:
        """Sets the answers beside the true ones, for all examples or for a part of them."""
        task, decision, metric = self.predictor.task, self.predictor.decision, self.predictor.manifest.measure
        cells = [self.new.labels[row] for row in self.rows[part]]
        return task.data().judge(
            self.path, task, cells, weights_of(self.weights, part), self.values[part], decision, metric
        )

    def targets(self, judged: Judged, part: np.ndarray | slice = slice(None)) -> Targets:
        """Returns the targets and groups of that part, given what `judged` returned for it."""
        groups = None if self.groups is None else self.groups[part]
        return Targets.of(self.predictor.task.form, judged.predictions.targets, groups, judged.predictions.weights)


def answer_labelled(predictor: Predictor, data: NewData) -> Answered:
    manifest, parts = predictor.manifest, []

    def answer(batch: NewBatch) -> None:
        print_warnings(batch.warnings)
        if len(batch.x):
            parts.append((predictor.values(batch.x), predictor.fingerprints(batch.x)))

    reader = reader_for(manifest, data.sheet, data.encoding)
    new = reader.labelled(data.path, label_reader(predictor.task.form, manifest, data.labelling), answer)
    rows = np.flatnonzero(np.array(new.labels, object) != "")
    if not len(rows):
        raise UserError(f"No example in {data.path} has a label. Add the labels, or use `steadfit predict`.")
    weights = _weights(new, rows, data.labelling.weight)
    if weights is not None:
        rows, weights = rows[weights > 0], weights[weights > 0]
    values, fingerprints = (np.concatenate(arrays)[rows] for arrays in zip(*parts, strict=True))
    seen = predictor.has_seen(fingerprints)
    by_chance = predictor.seen is not None and _by_chance(seen, predictor.seen, new.equal_by_chance)
    names, groups = np.array(new.names, object)[rows], _groups(new, rows, data.labelling.series)
    return Answered(predictor, data.path, new, rows, names, values, groups, weights, seen, by_chance)


def _weights(new: Labelled, rows: np.ndarray, column: str | None) -> Weights:
    name = new.table.find([column])[0] if new.table and column else None
    return read_weights(replace(new.table, cells=new.table.cells.iloc[rows]), name) if new.table and name else None


def _groups(new: Labelled, rows: np.ndarray, series: bool) -> np.ndarray | None:
    """As in the run's test set, a series counts as a few unbroken stretches."""
    if series:
        return np.arange(len(rows)) * STRETCHES_IN_ONE_SPLIT // len(rows)
    return pd.factorize(np.array(new.groups, object)[rows])[0] if new.groups else None


def _by_chance(seen: np.ndarray, hashes: np.ndarray, equal_by_chance: float) -> bool:
    """Returns whether truly new rows would equal training rows this often, as in a table with few different values.

    They would about as often as the training rows equal each other, unless those were pasted in twice.
    """
    repeated = (pd.Series(hashes).duplicated(keep=False).sum() + 1) / (len(hashes) + 1)  # smoothed, as 0 may be luck
    expected = min(float(repeated), equal_by_chance * len(hashes))
    return bool(seen.any() and bdtrc(seen.sum() - 1, len(seen), expected) > BY_CHANCE)
