"""`steadfit suggest`: the unlabelled examples from which a model would learn the most."""

import sys
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from steadfit.commands.predict import checked_outputs, give, print_warnings, say
from steadfit.data.read.new import NewBatch, rough_count
from steadfit.data.read.tables.table import NA_WORDS
from steadfit.errors import UserError
from steadfit.inputs.batch import Batch, chunks
from steadfit.inputs.image.kind import directions
from steadfit.models.trained.loader import find_bundle
from steadfit.models.trained.predictor import Predictor
from steadfit.models.trained.served import reader_for
from steadfit.report.files import Lines

CHUNK = 2048  # examples that are answered at once
SEEN, REPEATED = "the model was trained or validated on them", "they equal an earlier example"
UNFAMILIAR, LABELLED = "they are unfamiliar, and may be junk or of a new kind", "they have a label already"

SHORTLIST = 5  # times as many as are picked. The least sure alone would be much alike.


def suggest(
    run: str, path: Path, count: int, out: Path | None, sheet: str | None, encoding: str, keep: list[str] | None = None
) -> None:
    if count < 1:
        raise UserError(f"--count is how many examples to pick, and cannot be {count}. Give 1 or more.")
    outputs = checked_outputs([path], out)
    predictor = Predictor(find_bundle(run), examples=rough_count([path]))
    manifest, targets = predictor.manifest, predictor.manifest.labelling.targets
    reader = reader_for(manifest.model_copy(update={"identifiers": manifest.identifiers + targets}), sheet, encoding)
    lines, passed = choose(predictor, reader.from_paths([path], keep or []), count)
    if lines is None:
        cause = f"{run} was trained or validated on all of it" if passed else f"{run} can read nothing there"
        raise UserError(f"There is nothing to label in {path}: {cause}. Give examples that are new to it.")
    give([lines], outputs, "examples to label")
    notes = [f"Passed over, as {cause}: {number:,}" for cause, number in passed.items()]
    notes += [f"There are no more, so these are fewer than {count:,}."] * (len(lines[0]["example"]) < count)
    for note in notes:
        say(note, sys.stdout if out else sys.stderr)


def choose(predictor: Predictor, batches: Iterable[NewBatch], count: int) -> tuple[Lines | None, Counter[str]]:
    """The picks, and how many examples were passed over for each cause. Only a shortlist stays in memory.

    An unfamiliar example is picked only when the others have run out.
    """
    passed, parts, features = Counter[str](), list[pd.DataFrame](), dict[int, np.ndarray]()
    for x, lines in _answered(predictor, _new_examples(predictor, batches, passed)):
        passed[UNFAMILIAR] += int(lines["own", "last"].sum())
        ranked = pd.concat([*parts, lines]).sort_values(("own", "doubt"), ascending=False, kind="stable")
        parts = [kept := ranked[ranked["own"].groupby("last").cumcount() < SHORTLIST * count]]
        if len(entering := np.flatnonzero(lines.index.isin(kept.index))):
            features |= zip(lines.index[entering], _features(predictor, x.take(entering, axis=0)), strict=True)
        features = {number: features[number].copy() for number in kept.index}  # a view would keep its whole chunk
    if not parts:
        return None, +passed
    numbers: list[int] = []
    for _, own in kept["own"].groupby("last"):
        points = np.array([features[number] for number in own.index])
        numbers += own.index[pick(own["doubt"].to_numpy(), points, count - len(numbers))].tolist()
    picked = kept.loc[numbers]
    passed[UNFAMILIAR] -= int(picked["own", "last"].sum())
    cells = picked["cells"] if "cells" in picked else pd.DataFrame()
    return ({"example": picked["own", "example"]}, dict(picked["answer"].items()), cells), +passed


def _new_examples(
    predictor: Predictor, batches: Iterable[NewBatch], passed: Counter[str]
) -> Iterator[tuple[Batch, pd.Series, pd.DataFrame]]:
    """Those that are readable, unseen and no copy of an earlier one, with their names and carried cells."""
    met, start = set[int](), 0
    for batch in batches:
        print_warnings(batch)
        numbers = pd.RangeIndex(start, start := start + len(batch.names))
        read = np.setdiff1d(range(len(numbers)), [*batch.unread])
        names, cells = pd.Series([*batch.names], numbers, object), pd.DataFrame(batch.cells, numbers)
        labelled = np.zeros(len(numbers), bool)
        for name in {*predictor.manifest.labelling.targets} & {*cells}:
            labelled |= ~cells.pop(name).str.lower().isin(NA_WORDS).to_numpy()
        labelled &= not labelled.all()  # or else the column holds a placeholder, or someone is trying this out
        for part in chunks(len(read), 1, CHUNK):
            x = batch.x.take(range(len(read))[part], axis=0)
            prints = predictor.fingerprints(x)
            is_done = labelled[read[part]]
            seen = ~is_done & predictor.has_seen(prints)
            repeated = (
                ~is_done & ~seen & (pd.Index(prints).duplicated() | np.array([own in met for own in prints.tolist()]))
            )
            met.update(prints.tolist())
            passed.update({LABELLED: int(is_done.sum()), SEEN: int(seen.sum()), REPEATED: int(repeated.sum())})
            if len(new := np.flatnonzero(~is_done & ~seen & ~repeated)):
                yield x.take(new, axis=0), names.iloc[read[part][new]], cells.iloc[read[part][new]]


def _answered(
    predictor: Predictor, examples: Iterable[tuple[Batch, pd.Series, pd.DataFrame]]
) -> Iterator[tuple[Batch, pd.DataFrame]]:
    for given, names, cells in examples:
        answer = predictor.answers(x := predictor.scorers[0].with_features(given))
        doubt, last = predictor.task.doubt(answer, predictor.decision), answer["unfamiliar"].astype(bool)
        own = pd.DataFrame({"example": names, "doubt": doubt, "last": last})
        yield x, pd.concat({"own": own, "answer": pd.DataFrame(answer, names.index), "cells": cells}, axis=1)


def _features(predictor: Predictor, x: Batch) -> np.ndarray:
    """What the model's last layer weighs, and what any frozen network makes of a row's texts and image."""
    first = predictor.folds[0]
    own = first.model.outputs_and_features(first.encode(x))[1]
    if isinstance(x, np.ndarray):
        return directions(own)  # which also limits their number
    return np.hstack([own, *(view.read(x) for view, _ in first.scorer.heads if view.extractor)], dtype=np.float32)


def pick(doubt: np.ndarray, features: np.ndarray, count: int) -> np.ndarray:
    """The places of up to `count` examples, with the least sure first."""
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
