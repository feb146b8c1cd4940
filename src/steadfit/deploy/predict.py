"""`steadfit predict`: a trained model's answers for images, folders or tables, as they come."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np
from platformdirs import user_cache_path
from tabulate import tabulate
from tqdm import tqdm

from steadfit.bundle.manifest import find_bundle
from steadfit.bundle.predictor import Predictor
from steadfit.clutter import is_clutter
from steadfit.data.images.encoding import encode_image
from steadfit.data.images.files import UnreadableImage
from steadfit.data.tables.drift import drift_warnings
from steadfit.data.tables.files import read_new_file
from steadfit.data.tables.values import read_columns
from steadfit.errors import UserError
from steadfit.hashes import files_hash
from steadfit.paths import replacing
from steadfit.report.files import prediction_writer
from steadfit.schema.dataset import TABLE_SUFFIXES
from steadfit.schema.inputs import ImageInput, TableInput

BATCH = 256  # images
SHOWN_CLASSES = 10  # with more, a terminal's line is too short, and only --out has them all


class Prediction(NamedTuple):
    example: str
    identifiers: list[str]
    probabilities: np.ndarray


def predict(run: str, paths: list[Path], out: Path | None, sheet: str | None, encoding: str) -> None:
    _check_paths(paths, out)
    predictor = Predictor(find_bundle(run))
    _check_replaceable(out, paths)
    classes, spec = predictor.manifest.classes, predictor.manifest.inputs[0]
    identifiers: list[str] = []
    if isinstance(spec, ImageInput):
        predictions = [*_predict_images(predictor, paths, spec)]
    else:
        identifiers, predictions = _predict_tables(predictor, paths, spec, sheet, encoding)
    if not predictions:
        raise UserError(f"There is nothing that {run} can read in {', '.join(map(str, paths))}.")

    chosen = predictor.decide(np.array([prediction.probabilities for prediction in predictions])).tolist()
    if out is None:
        _print(_readable(predictions, chosen, classes, identifiers))
        return
    _check_replaceable(out, paths)  # it may have been edited in the meantime
    with replacing(out) as partial, prediction_writer(partial, classes, identifiers=identifiers) as write:
        for (example, cells, row), top in zip(predictions, chosen, strict=True):
            write(example, [], cells, row, top)
    with suppress(OSError):  # with a read-only cache, the file just cannot be replaced later
        receipt = _receipt(out)
        receipt.parent.mkdir(parents=True, exist_ok=True)
        receipt.touch()
    _print(f"Wrote {len(predictions):,} predictions to {out}")


def _check_paths(paths: list[Path], out: Path | None) -> None:
    for path in paths:
        if not path.exists():
            raise UserError(f"{path} does not exist.")
    if out and out.suffix.lower() != ".csv":
        raise UserError(
            f"--out writes a CSV file. Call it {out.with_suffix('.csv') if out.name else 'predictions.csv'}."
        )


def _check_replaceable(out: Path | None, paths: list[Path]) -> None:
    if out is None or not out.exists():
        return
    with suppress(OSError):
        if not any(map(out.samefile, paths)) and _receipt(out).exists():
            return
    raise UserError(
        f"{out} exists, and is not an earlier output that steadfit remembers, or has been edited since. "
        "Choose another name, or move it away."
    )


def _receipt(out: Path) -> Path:
    """An empty file in the user's cache, named after the content of `out`. It exists if `predict` wrote that."""
    return Path(os.environ.get("STEADFIT_CACHE") or user_cache_path("steadfit"), "predictions", files_hash([out]))


def _predict_images(predictor: Predictor, paths: list[Path], spec: ImageInput) -> Iterator[Prediction]:
    files = [file for path in paths for file in (_files_in(path) if path.is_dir() else [path])]
    remaining = iter(tqdm(files, unit=" images", delay=2, leave=False))
    while batch := list(islice(remaining, BATCH)):
        images = []
        for file in batch:
            try:
                images.append((file.as_posix(), encode_image(file, spec)))
            except UnreadableImage as error:
                _leave_out(f"{file}: {error}")
        if images:
            names, pixels = zip(*images, strict=True)
            yield from map(Prediction, names, [[]] * len(names), predictor.probabilities(np.stack(pixels)))


def _files_in(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """`above` has the real paths of the folders that led here."""
    real = folder.resolve()
    if any(parent.is_relative_to(real) for parent in above):
        _leave_out(f"{folder}: it links back to a folder that holds it")
        return
    try:
        paths = sorted(path for path in folder.iterdir() if not is_clutter(path.name))
    except OSError as error:
        _leave_out(f"{folder}: {error.strerror}")
        return
    for path in paths:
        yield from _files_in(path, (*above, real)) if path.is_dir() else [path]


def _predict_tables(
    predictor: Predictor, paths: list[Path], spec: TableInput, sheet: str | None, encoding: str
) -> tuple[list[str], list[Prediction]]:
    """The identifier columns that the tables have, and the answer for each row."""
    columns, tables = predictor.manifest.columns, []
    for path in paths:
        try:
            if path.suffix.lower() not in TABLE_SUFFIXES:
                raise UserError(f"This model reads tables ({', '.join(TABLE_SUFFIXES)}), and {path} is not one.")
            table = read_new_file(path, spec, sheet, encoding)
            for number in table.skipped:
                _leave_out(f"{path}, row {number}: it looks like a total, a note or a repeated header")
            rows = read_columns(table, columns)
            tables.append((path, table, predictor.probabilities(rows)))
            for warning in drift_warnings(rows, columns):
                _print(f"warning: {path}: {warning}", sys.stderr)
        except UserError as error:
            if len(paths) == 1:
                raise
            _leave_out(f"{path}: {error}")
    present = [name for name in predictor.manifest.identifiers if any(table.find([name])[0] for _, table, _ in tables)]
    predictions: list[Prediction] = []
    for path, table, probabilities in tables:
        prefix = f"{path.as_posix()}, " if len(paths) > 1 else ""
        cells = table.cells.reindex(columns=table.find(present), fill_value="").to_numpy().tolist()
        predictions += map(Prediction, (f"{prefix}row {number}" for number in table.cells.index), cells, probabilities)
    return present, predictions


def _leave_out(what: str) -> None:
    _print(f"warning: left out {what}", sys.stderr)


def _print(text: str, file: TextIO | None = None) -> None:
    """A file's name may hold bytes that are not UTF-8. They are shown as escapes."""
    tqdm.write(text.encode(errors="backslashreplace").decode(), file=file)


def _readable(predictions: list[Prediction], chosen: list[int], classes: list[str], identifiers: list[str]) -> str:
    shown = classes if len(classes) <= SHOWN_CLASSES else []
    rows = [
        [example, classes[top], f"{row[top]:.3f}", *cells, *(f"{value:.3f}" for value in row[: len(shown)])]
        for (example, cells, row), top in zip(predictions, chosen, strict=True)
    ]
    header = ["example", "predicted", "confidence", *identifiers, *(f"p_{name}" for name in shown)]
    return tabulate(rows, header, disable_numparse=True)
