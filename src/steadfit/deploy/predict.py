"""`steadfit predict`: a trained model's answers for images, folders or tables, as they come."""

import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tabulate import tabulate
from tqdm import tqdm

from steadfit.bundle.manifest import find_bundle
from steadfit.bundle.predictor import Predictor
from steadfit.errors import UserError
from steadfit.data.clutter import is_clutter
from steadfit.data.images.encoding import encode_image
from steadfit.data.images.files import UnreadableImage
from steadfit.data.tables.encoding import encode_rows
from steadfit.data.tables.files import read_table
from steadfit.report.predictions import prediction_writer
from steadfit.schema.dataset import TABLE_SUFFIXES
from steadfit.schema.inputs import ImageInput
from steadfit.schema.inputs import TableInput

BATCH = 256
SHOWN_CLASSES = 10  # with more, a terminal's line is too short, and only --out has them all


class Encoded(NamedTuple):
    example: str
    identifiers: list[str]
    x: np.ndarray


def predict(run: str, paths: list[Path], out: Path | None, sheet: str | None, encoding: str) -> None:
    _check_paths(paths, out)
    predictor = Predictor(find_bundle(run))
    manifest = predictor.manifest
    identifiers: list[str] = []
    if isinstance(manifest.input, ImageInput):
        examples = _images(paths, manifest.input)
    else:
        identifiers, examples = _rows(paths, manifest.input, manifest.identifiers, sheet, encoding)

    answers = []
    while batch := list(islice(examples, BATCH)):
        probabilities = predictor.probabilities(np.stack([example.x for example in batch]))
        answers += [(item.example, item.identifiers, row) for item, row in zip(batch, probabilities, strict=True)]
    if not answers:
        raise UserError(f"There is nothing that {run} can read in {', '.join(map(str, paths))}.")

    if out is None:
        print(_readable(answers, manifest.classes, identifiers))
        return
    out.parent.mkdir(parents=True, exist_ok=True)
    with prediction_writer(out, manifest.classes, identifiers=identifiers) as write:
        for example, cells, row in answers:
            write(example, [], cells, row)
    print(f"Wrote {len(answers):,} predictions to {out}")


def _check_paths(paths: list[Path], out: Path | None) -> None:
    for path in paths:
        if not path.exists():
            raise UserError(f"{path} does not exist.")
    if out and out.suffix.lower() != ".csv":
        raise UserError(
            f"--out writes a CSV file. Call it {out.with_suffix('.csv') if out.name else 'predictions.csv'}."
        )
    if out and out.exists():
        with out.open("rb") as file:
            if any(map(out.samefile, paths)) or b"example,predicted,confidence" not in file.read(40):
                raise UserError(
                    f"{out} exists, and is not an earlier output that can be replaced. Choose another name."
                )


def _images(paths: list[Path], spec: ImageInput) -> Iterator[Encoded]:
    files = [file for path in paths for file in (_files_in(path) if path.is_dir() else [path])]
    for file in tqdm(files, unit=" images", delay=2, leave=False):
        try:
            yield Encoded(file.as_posix(), [], encode_image(file, spec))
        except UnreadableImage as error:
            _leave_out(f"{file}: {error}")


def _files_in(folder: Path) -> Iterator[Path]:
    try:
        paths = sorted(path for path in folder.iterdir() if not is_clutter(path.name))
    except OSError as error:
        _leave_out(f"{folder}: {error.strerror}")
        return
    for path in paths:
        yield from _files_in(path) if path.is_dir() else [path]


def _rows(
    paths: list[Path], spec: TableInput, identifiers: list[str], sheet: str | None, encoding: str
) -> tuple[list[str], Iterator[Encoded]]:
    """The identifier columns that the tables have, and the tables' rows."""
    tables = []
    for path in paths:
        try:
            if path.suffix.lower() not in TABLE_SUFFIXES:
                raise UserError(f"This model reads tables ({', '.join(TABLE_SUFFIXES)}), and {path} is not one.")
            table = read_table(path, sheet, encoding, spec.column_names)
            tables.append((f"{path.as_posix()}, " if len(paths) > 1 else "", table, encode_rows(table, spec)))
        except UserError as error:
            if len(paths) == 1:
                raise
            _leave_out(f"{path}: {error}")
    present = [name for name in identifiers if any(table.find([name])[0] for _, table, _ in tables)]

    def rows() -> Iterator[Encoded]:
        for prefix, table, x in tables:
            cells = table.cells.reindex(columns=table.find(present), fill_value="").to_numpy().tolist()
            for number, own, row in zip(table.cells.index, cells, x, strict=True):
                yield Encoded(f"{prefix}row {number}", own, row)

    return present, rows()


def _leave_out(what: str) -> None:
    tqdm.write(f"warning: left out {what}", file=sys.stderr)


def _readable(answers: list[tuple[str, list[str], np.ndarray]], classes: list[str], identifiers: list[str]) -> str:
    shown = classes if len(classes) <= SHOWN_CLASSES else []
    rows = [
        [example, classes[row.argmax()], f"{row.max():.3f}", *cells, *(f"{value:.3f}" for value in row[: len(shown)])]
        for example, cells, row in answers
    ]
    header = ["example", "predicted", "confidence", *identifiers, *(f"p_{name}" for name in shown)]
    return tabulate(rows, header, disable_numparse=True)
