"""`steadfit predict`: a trained model's answers for images, folders or tables, as they come."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np
from tabulate import tabulate

from steadfit.batch import Batch
from steadfit.bundle.loader import find_bundle
from steadfit.bundle.predictor import Predictor
from steadfit.deploy.outputs import Outputs, check_replaceable
from steadfit.deploy.reading import (
    BadRow,
    NamedImage,
    NewRows,
    image_batches,
    read_beside_images,
    read_images,
    read_tables,
    require_columns,
    rough_count,
    say,
)
from steadfit.errors import UserError
from steadfit.inputs.table.text import canonical
from steadfit.report.files import decimal, prediction_writer
from steadfit.schema.dataset import TABLE_SUFFIXES
from steadfit.schema.inputs import ImageInput

SHOWN_CLASSES = 10  # with more, a terminal's line is too short, and only --out has them all
FLAGS = {True: "true", False: "false", None: ""}

Answer = tuple[np.ndarray, int, bool | None]  # the last three fields of a `Prediction`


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
    classes, spec = predictor.manifest.classes, predictor.manifest.inputs[0]
    if isinstance(spec, ImageInput):
        carried, predictions = _predict_images(predictor, paths, spec, keep or [], sheet, encoding)
    else:
        tables = read_tables(paths, predictor.manifest, sheet, encoding)
        carried, predictions = _predict_tables(predictor, tables, keep or [])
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


def _answers(predictor: Predictor, batch: Batch) -> list[Answer]:
    probabilities, unfamiliar = predictor.answers(batch)
    flags = [None] * len(batch) if unfamiliar is None else unfamiliar.tolist()
    return list(zip(probabilities, predictor.decide(probabilities).tolist(), flags, strict=True))


def _check_paths(paths: list[Path], out: Path | None) -> None:
    for path in paths:
        if not path.exists():
            raise UserError(f"{path} does not exist.")
    if out and out.suffix.lower() != ".csv":
        raise UserError(
            f"--out writes a CSV file. Call it {out.with_suffix('.csv') if out.name else 'predictions.csv'}."
        )


def _no_answer(predictor: Predictor) -> Answer:
    return np.full(len(predictor.manifest.classes), np.nan), 0, None


def _predict_images(
    predictor: Predictor, paths: list[Path], spec: ImageInput, keep: list[str], sheet: str | None, encoding: str
) -> tuple[list[str], list[Prediction]]:
    """The columns that are carried over from tables of images, and the answer for each image."""
    carried, cells = _cells_beside_images(paths, keep, sheet, encoding) if keep else ([], {})
    examples: list[str] = []

    def noting_examples() -> Iterator[NamedImage]:
        for name, content in read_images(paths, spec, sheet, encoding):
            if isinstance(content, np.ndarray | BadRow):
                examples.append(name)
            yield name, content

    answers: dict[str, Answer] = {}
    for names, pixels in image_batches(noting_examples()):
        answers.update(zip(names, _answers(predictor, pixels), strict=True))
    none = _no_answer(predictor)
    return carried, [Prediction(name, cells.get(name, []), *answers.get(name, none)) for name in examples]


def _cells_beside_images(
    paths: list[Path], keep: list[str], sheet: str | None, encoding: str
) -> tuple[list[str], dict[str, list[str]]]:
    carried: list[str] = []
    cells: dict[str, list[str]] = {}
    for path in paths:
        if path.is_dir() or path.suffix.lower() not in TABLE_SUFFIXES:
            raise UserError(f"--keep carries over a table's columns, and {path} is not a table. Leave the option out.")
        table = read_beside_images(path, keep, sheet, encoding)
        carried = carried or list(table.cells)
        prefix = f"{path.as_posix()}, " if len(paths) > 1 else ""
        cells |= {f"{prefix}row {number}": own for number, *own in table.cells.itertuples()}
    return carried, cells


def _predict_tables(predictor: Predictor, tables: list[NewRows], keep: list[str]) -> tuple[list[str], list[Prediction]]:
    """The identifiers that the tables have and the columns in `keep`; and the answer for each row."""
    names = [name for name in predictor.manifest.identifiers if any(new.table.find([name])[0] for new in tables)]
    names += [name for new in tables for name in require_columns(new.table, keep)]
    carried = list({canonical(name): name for name in names}.values())
    predictions, none = [], _no_answer(predictor)
    for table, examples, rows in tables:
        cells = table.cells.reindex(columns=table.find(carried), fill_value="").to_numpy().tolist()
        answers = dict(zip(rows.index, _answers(predictor, rows), strict=True))
        predictions += [Prediction(name, cells[row], *answers.get(row, none)) for row, name in enumerate(examples)]
    return carried, predictions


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
