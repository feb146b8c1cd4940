"""`steadfit predict`: a trained model's answers for images, folders or tables, as they come."""

import sys
from pathlib import Path
from typing import TextIO

import numpy as np
import pandas as pd

from steadfit.commands.outputs import csv_output, print_warnings, say, write_or_print
from steadfit.commands.sorting import Sorting
from steadfit.data.read.new import NewBatch, rough_count
from steadfit.errors import UserError
from steadfit.models.trained.loader import find_model
from steadfit.models.trained.predictor import Predictor
from steadfit.models.trained.served import reader_for
from steadfit.report.files import Columns, Lines


def predict(
    run: str,
    paths: list[Path],
    out: Path | None,
    sheet: str | None,
    encoding: str,
    min_confidence: float | None = None,
    keep: list[str] | None = None,
    sort: Path | None = None,
) -> None:
    if min_confidence is not None and not 0 <= min_confidence <= 1:
        raise UserError(f"--min-confidence is a probability from 0 to 1, not {min_confidence:g}. For 90%, write 0.9.")
    outputs = csv_output(out, paths)
    predictor = Predictor(find_model(run), examples=rough_count(paths))
    if min_confidence is not None and not predictor.task.is_single_label:
        way = "each label's probability" if predictor.task.gives_probabilities else "`low` and `high`"
        raise UserError(f"--min-confidence is for classes, and {run} predicts {predictor.task.about}. Go by {way}.")
    sorting = Sorting(sort, paths, predictor.manifest, min_confidence) if sort else None
    batches = reader_for(predictor.manifest, sheet, encoding).from_paths(paths, keep or [])
    parts = [_lines(predictor, batch, min_confidence) for batch in batches]
    if not any(_is_read(answer).any() for _, answer, _ in parts):
        raise UserError(f"There is nothing that {run} can read in {', '.join(map(str, paths))}.")
    if out or not sorting:
        write_or_print(parts, outputs, "predictions")
        _print_counts(parts, min_confidence, sys.stdout if out else sys.stderr)
    if sorting:
        say(sorting.copy(parts))


def _lines(predictor: Predictor, batch: NewBatch, min_confidence: float | None) -> Lines:
    """A row that cannot be read keeps its place, with empty cells."""
    print_warnings(batch.warnings)
    answer, size = predictor.answers(batch.x), len(batch.names)
    if batch.unread:
        read = np.setdiff1d(range(size), [*batch.unread])
        answer = {name: pd.Series(column, read).reindex(range(size)).to_numpy() for name, column in answer.items()}
    if min_confidence:
        answer["predicted"] = np.where(answer["confidence"] >= min_confidence, answer["predicted"], "")
    return {"example": np.array(batch.names, object)}, answer, pd.DataFrame(batch.cells)


def _is_read(answer: Columns) -> np.ndarray:
    return np.asarray(pd.notna(answer["predicted"]) & pd.notna(answer.get("confidence", 0)))


def _print_counts(parts: list[Lines], min_confidence: float | None, file: TextIO) -> None:
    answers = [answer for _, answer, _ in parts]
    flags = np.concatenate([answer["unfamiliar"] for answer in answers])
    total = f"of {len(flags):,}"
    if unread := sum(np.sum(~_is_read(answer)) for answer in answers):
        say(f"Left empty, as the row cannot be read: {unread:,} {total}", file)
    if min_confidence is not None:
        unsure = sum(np.sum(answer["confidence"] < min_confidence) for answer in answers)
        say(f"Left empty, with a confidence below {min_confidence:g}: {unsure:,} {total}", file)
    known = flags[pd.notna(flags)]
    if len(known):
        say(f"Flagged unfamiliar, as far from the training examples: {known.sum():,} {total}", file)
