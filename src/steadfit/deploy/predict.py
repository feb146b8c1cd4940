"""`steadfit predict`: a trained model's answers for images, folders or tables, as they come."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np
from tabulate import tabulate
from tqdm import tqdm

from steadfit.bundle.manifest import find_bundle
from steadfit.bundle.predictor import Predictor
from steadfit.bundle.served import reader_for
from steadfit.deploy.outputs import Outputs, check_replaceable
from steadfit.errors import UserError
from steadfit.report.files import decimal, prediction_writer
from steadfit.sources.new import NewBatch, rough_count

SHOWN_CLASSES = 10  # with more, a terminal's line is too short, and only --out has them all
FLAGS = {True: "true", False: "false", None: ""}


class Prediction(NamedTuple):
    example: str
    cells: list[str]  # of the columns that are carried over
    probabilities: np.ndarray
    top: int  # the index of the predicted class
    unfamiliar: bool | None  # None if the model cannot tell

    @property
    def is_read(self) -> bool:
        return not np.isnan(self.probabilities[self.top])

    def reaches(self, min_confidence: float | None) -> bool:
        return bool(self.probabilities[self.top] >= (min_confidence or 0))


def predict(
    run: str,
    paths: list[Path],
    out: Path | None,
    sheet: str | None,
    encoding: str,
    min_confidence: float | None = None,
    keep: list[str] | None = None,
) -> None:
    if min_confidence is not None and not 0 <= min_confidence <= 1:
        raise UserError(f"--min-confidence is a probability from 0 to 1, not {min_confidence:g}. For 90%, write 0.9.")
    _check_paths(paths, out)
    outputs = Outputs(*[out] if out else [])
    if out:
        check_replaceable(out, paths)
    predictor = Predictor(find_bundle(run), examples=rough_count(paths))
    classes, carried = predictor.manifest.classes, []
    predictions: list[Prediction] = []
    for batch in reader_for(predictor.manifest, sheet, encoding).from_paths(paths, keep or []):
        print_warnings(batch)
        carried = list(batch.cells)
        predictions += _predictions(predictor, batch)
    if not any(own.is_read for own in predictions):
        raise UserError(f"There is nothing that {run} can read in {', '.join(map(str, paths))}.")

    if out is None:
        say(_readable(predictions, classes, carried, min_confidence))
        _print_counts(predictions, min_confidence, sys.stderr)
        return
    with outputs.writing() as (partial,), prediction_writer(partial, classes, [], carried, ["unfamiliar"]) as write:
        for own in predictions:
            example, cells, row, top, unfamiliar = own
            write(example, [], cells, row, top, FLAGS[unfamiliar], answered=own.reaches(min_confidence))
    say(f"Wrote {len(predictions):,} predictions to {out}")
    _print_counts(predictions, min_confidence, sys.stdout)


def _print_counts(predictions: list[Prediction], min_confidence: float | None, file: TextIO) -> None:
    total = f"of {len(predictions):,}"
    read = [own for own in predictions if own.is_read]
    if unread := len(predictions) - len(read):
        say(f"Left empty, as the row cannot be read: {unread:,} {total}", file)
    if min_confidence is not None:
        unsure = sum(not own.reaches(min_confidence) for own in read)
        say(f"Left empty, with a confidence below {min_confidence:g}: {unsure:,} {total}", file)
    if read[0].unfamiliar is not None:
        flagged = sum(bool(own.unfamiliar) for own in predictions)
        say(f"Flagged unfamiliar, as far from the training examples: {flagged:,} {total}", file)


def _predictions(predictor: Predictor, batch: NewBatch) -> Iterator[Prediction]:
    answers: Iterator[tuple[np.ndarray, int, bool | None]] = iter([])
    if len(batch.x):
        probabilities, unfamiliar = predictor.answers(batch.x)
        flags = [None] * len(batch.x) if unfamiliar is None else unfamiliar.tolist()
        answers = zip(probabilities, predictor.decide(probabilities).tolist(), flags, strict=True)
    none = np.full(len(predictor.manifest.classes), np.nan), 0, None
    for row, name in enumerate(batch.names):
        cells = [column[row] for column in batch.cells.values()]
        yield Prediction(name, cells, *(none if row in batch.unread else next(answers)))


def print_warnings(batch: NewBatch) -> None:
    for warning in batch.warnings:
        say(f"warning: {warning}", sys.stderr)


def say(text: str, file: TextIO | None = None) -> None:
    """Prints above any progress bar. A file's name may hold bytes that are not UTF-8, which are shown as escapes."""
    tqdm.write(text.encode(errors="backslashreplace").decode(), file=file)


def _check_paths(paths: list[Path], out: Path | None) -> None:
    for path in paths:
        if not path.exists():
            raise UserError(f"{path} does not exist.")
    if out and out.suffix.lower() != ".csv":
        raise UserError(
            f"--out writes a CSV file. Call it {out.with_suffix('.csv') if out.name else 'predictions.csv'}."
        )


def _readable(
    predictions: list[Prediction], classes: list[str], carried: list[str], min_confidence: float | None
) -> str:
    shown = classes if len(classes) <= SHOWN_CLASSES else []
    rows = []
    for own in predictions:
        example, cells, row, top, unfamiliar = own
        answer, by_class = classes[top] if own.reaches(min_confidence) else "", row[: len(shown)]
        rows.append(
            [
                example,
                answer,
                decimal(row[top], 3),
                *cells,
                *(decimal(value, 3) for value in by_class),
                FLAGS[unfamiliar],
            ]
        )
    header = ["example", "predicted", "confidence", *carried, *(f"p_{name}" for name in shown), "unfamiliar"]
    return tabulate(rows, header, disable_numparse=True)
