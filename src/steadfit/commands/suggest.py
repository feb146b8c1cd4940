"""`steadfit suggest`: the unlabelled examples from which a model would learn the most."""

import sys
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from steadfit.commands.outputs import csv_output, print_warnings, say, write_or_print
from steadfit.data.read.new import NewBatch, rough_count
from steadfit.data.read.tables.table import NA_WORDS
from steadfit.errors import UserError
from steadfit.inputs.batch import Batch, chunks
from steadfit.inputs.image.kind import directions
from steadfit.models.trained.loader import find_model
from steadfit.models.trained.predictor import Predictor
from steadfit.models.trained.served import reader_for
from steadfit.report.files import Lines

CHUNK = 2048  # examples that are answered at once
SHORTLIST = 5  # the picks come from this many times as many unsure examples, since the least sure are much alike

# Why an example is passed over
SEEN, REPEATED = "the model was trained or validated on them", "they equal an earlier example"
UNFAMILIAR, LABELLED = "they are unfamiliar, and may be junk or of a new kind", "they have a label already"


def suggest(
    run: str, path: Path, count: int, out: Path | None, sheet: str | None, encoding: str, keep: list[str] | None = None
) -> None:
    if count < 1:
        raise UserError(f"--count is how many examples to pick, and cannot be {count}. Give 1 or more.")
    outputs = csv_output(out, [path])
    predictor = Predictor(find_model(run), examples=rough_count([path]))
    manifest = predictor.manifest
    carried = manifest.identifiers + manifest.labelling.targets  # any targets tell which rows have a label
    reader = reader_for(manifest.model_copy(update={"identifiers": carried}), sheet, encoding)
    lines, passed = choose(predictor, reader.from_paths([path], keep or []), count)
    if lines is None:
        cause = f"{run} was trained or validated on all of it" if passed else f"{run} can read nothing there"
        raise UserError(f"There is nothing to label in {path}: {cause}. Give examples that are new to it.")
    write_or_print([lines], outputs, "examples to label")
    notes = [f"Passed over, as {cause}: {number:,}" for cause, number in passed.items()]
    if len(lines[0]["example"]) < count:
        notes.append(f"There are no more, so these are fewer than {count:,}.")
    for note in notes:
        say(note, sys.stdout if out else sys.stderr)


def choose(predictor: Predictor, batches: Iterable[NewBatch], count: int) -> tuple[Lines | None, Counter[str]]:
    """Returns the picks, and how many examples were passed over for each cause. Only a shortlist stays in memory.

    An unfamiliar example is picked only when the others have run out.
    """
    passed = Counter[str]()
    shortlist = None  # a row for each example, with three groups of columns: "ranking", "answer" and "cells"
    features: dict[int, np.ndarray] = {}  # by the shortlist's index
    for given, names, cells in _new_examples(predictor, batches, passed):
        x = predictor.scorers[0].with_features(given)
        answer = predictor.answers(x)
        doubt, unfamiliar = predictor.task.doubt(answer, predictor.decision), answer["unfamiliar"].astype(bool)
        passed[UNFAMILIAR] += int(unfamiliar.sum())
        ranking = pd.DataFrame({"example": names, "doubt": doubt, "unfamiliar": unfamiliar})
        lines = pd.concat({"ranking": ranking, "answer": pd.DataFrame(answer, names.index), "cells": cells}, axis=1)
        ranked = pd.concat([shortlist, lines]).sort_values(("ranking", "doubt"), ascending=False, kind="stable")
        shortlist = ranked[ranked["ranking"].groupby("unfamiliar").cumcount() < SHORTLIST * count]
        entering = np.flatnonzero(lines.index.isin(shortlist.index))
        if len(entering):
            features |= zip(lines.index[entering], _features(predictor, x.take(entering, axis=0)), strict=True)
        features = {number: features[number].copy() for number in shortlist.index}  # a view would keep its whole chunk
    if shortlist is None:
        return None, +passed  # the plus drops the counts of zero
    numbers: list[int] = []
    for _, group in shortlist["ranking"].groupby("unfamiliar"):  # the familiar ones first
        points = np.array([features[number] for number in group.index])
        numbers += group.index[pick(group["doubt"].to_numpy(), points, count - len(numbers))].tolist()
    picked = shortlist.loc[numbers]
    passed[UNFAMILIAR] -= int(picked["ranking", "unfamiliar"].sum())
    cells = picked["cells"] if "cells" in picked else pd.DataFrame()
    return ({"example": picked["ranking", "example"]}, dict(picked["answer"].items()), cells), +passed


def _new_examples(
    predictor: Predictor, batches: Iterable[NewBatch], passed: Counter[str]
) -> Iterator[tuple[Batch, pd.Series, pd.DataFrame]]:
    """Yields the examples that could be labelled, with their names and carried cells. Counts the others in `passed`."""
    met, start = set[int](), 0
    for batch in batches:
        print_warnings(batch.warnings)
        numbers = pd.RangeIndex(start, start + len(batch.names))
        start = numbers.stop
        read = np.setdiff1d(range(len(numbers)), [*batch.unread])
        names, cells = pd.Series([*batch.names], numbers, object), pd.DataFrame(batch.cells, numbers)
        labelled = np.zeros(len(numbers), bool)
        for name in {*predictor.manifest.labelling.targets} & {*cells}:
            labelled |= ~cells.pop(name).str.lower().isin(NA_WORDS).to_numpy()
        if labelled.all():  # the column holds a placeholder, or someone is trying the command out
            labelled[:] = False
        for part in chunks(len(read), 1, CHUNK):
            x, rows = batch.x.take(range(len(read))[part], axis=0), read[part]
            prints = predictor.fingerprints(x)
            is_copy = pd.Index(prints).duplicated() | np.array([key in met for key in prints.tolist()])
            met.update(prints.tolist())
            causes = {LABELLED: labelled[rows], SEEN: predictor.has_seen(prints), REPEATED: is_copy}
            is_new = np.ones(len(rows), bool)
            for cause, applies in causes.items():  # each example counts for its first cause only
                passed[cause] += int(np.sum(is_new & applies))
                is_new &= ~applies
            if is_new.any():
                yield x.take(np.flatnonzero(is_new), axis=0), names.iloc[rows[is_new]], cells.iloc[rows[is_new]]


def _features(predictor: Predictor, x: Batch) -> np.ndarray:
    """Returns the inputs of the model's last layer, with any frozen network's features of a row's texts and image."""
    first = predictor.folds[0]
    features = first.model.outputs_and_features(first.encode(x))[1]
    if isinstance(x, np.ndarray):
        return directions(features)  # which also limits their number
    frozen = [view.read(x) for view, _ in first.scorer.heads if view.extractor]
    return np.hstack([features, *frozen], dtype=np.float32)


def pick(doubt: np.ndarray, features: np.ndarray, count: int) -> np.ndarray:
    """Clusters the least sure examples, and returns the index of the least sure in each cluster, in that order."""
    from sklearn.cluster import KMeans  # slow to import

    shortlist = np.argsort(-doubt, kind="stable")[: SHORTLIST * count]
    if not 0 < count < len(shortlist):
        return shortlist[:count]
    points = features[shortlist].astype(np.float32, copy=False)
    points /= np.ptp(points, axis=0).clip(min=1e-12)  # a table's columns have units of their own
    with warnings.catch_warnings(action="ignore"):  # there may be fewer different points than clusters
        clusters = KMeans(count, n_init=1, max_iter=20, random_state=0, copy_x=False).fit_predict(points)
    is_repeat = np.ones(len(shortlist), bool)
    is_repeat[np.unique(clusters, return_index=True)[1]] = False
    return shortlist[np.sort(np.argsort(is_repeat, kind="stable")[:count])]
