"""Images that arrive as arrays: the public sets and a user's `.npz` file."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from steadfit.errors import UserError
from steadfit.data.images.encoding import as_image, resize, to_8_bits
from steadfit.data.images.files import Decoded
from steadfit.data.images.copies import find_copies
from steadfit.data.examples import Encoded, Examples
from steadfit.data.npz import Part, read_parts
from steadfit.data.images.pixels import PixelFile
from steadfit.data.tables.source import examples_from_frame
from steadfit.schema.dataset import DatasetSettings
from steadfit.schema.inputs import ImageInput
from steadfit.schema.processed import Finding, SplitName


def examples_from_arrays(
    x: np.ndarray,
    labels: list[str],
    names: list[str],
    given: list[SplitName | None] | None,
    settings: DatasetSettings,
    scratch: Path,
    place: str,
    classes: list[str] | None = None,
) -> Examples:
    """Examples from uint8 images (n, height, width, channels)."""
    spec = _input(x.shape[1:], settings)
    stored = x
    if spec.shape != x.shape[1:]:
        stored = _resize_all(map(as_image, x), PixelFile(scratch, spec, len(x)), False, place)
    encoded = Encoded(spec, stored)
    return Examples(names, labels, _keys(x), find_copies(x, scratch), lambda _: encoded, given, classes=classes)


def read_npz(settings: DatasetSettings, scratch: Path, place: str) -> Examples:
    parts, findings = read_parts(Path(settings.source.path), scratch, place)
    labels = [label for part in parts for label in part.labels]
    names = [f"{part.name}[{index}]" for part in parts for index in range(len(part.x))]
    given = [part.split for part in parts for _ in part.labels] if parts[0].split else None
    if parts[0].x.ndim == 2:
        table = _table(np.concatenate([part.x for part in parts]), labels, settings, place)
        return replace(table, names=names, given=given, findings=findings + table.findings)

    whites = {part.name: _white(part, place) for part in parts}
    if len(set(whites.values())) > 1:
        scales = ", ".join(f"{name} {f'0–{white}' if white else 'neither'}" for name, white in whites.items())
        raise UserError(f"{place}: the splits are not scaled alike, to 0–1 or 0–255: {scales}. Scale them one way.")
    white = whites[parts[0].name]
    pixels = PixelFile(scratch, _input(parts[0].x.shape[1:], settings), len(names))
    images = (_decoded(image, white) for part in parts for image in part.x)
    x = _resize_all(images, pixels, white is None, place)
    return Examples(
        names=names,
        labels=labels,
        keys=[key for part in parts for key in _keys(part.x)],
        copies=find_copies(x, scratch),
        encode=lambda train_rows: encode_pixels(pixels, x, np.arange(len(x)), train_rows),
        given=given,
        findings=findings,
    )


def encode_pixels(pixels: PixelFile, x: np.ndarray, kept: np.ndarray, train_rows: np.ndarray) -> Encoded:
    spec = pixels.fit_range(x, kept, train_rows)
    if spec.value_range is None:
        return Encoded(spec, x)
    low, high = spec.value_range
    message = f"Images with more than 8 bits share one range from the training data: {low:g} is black, {high:g} white."
    return Encoded(spec, x, [Finding(kind="value_range", level="note", message=message)])


def _keys(x: np.ndarray) -> list[str]:
    return [hashlib.sha256(image.tobytes()).hexdigest()[:32] for image in x]


def _input(shape: tuple[int, ...], settings: DatasetSettings) -> ImageInput:
    height, width = settings.image_size or shape[:2]
    return ImageInput(height=height, width=width, channels=1 if shape[2] == 1 else 3)


def _resize_all(images: Iterator[Decoded], pixels: PixelFile, deep: bool, place: str) -> np.ndarray:
    pixels.create(deep, place)
    for rows in pixels.batches():
        pixels.write({row: resize(next(images), pixels.spec) for row in range(pixels.count)[rows]})
    return pixels.gather(np.arange(pixels.count))


def _white(part: Part, place: str) -> int | None:
    """The value that stands for white, or None where the range has to be fitted, as for 16-bit files."""
    if part.x.dtype == np.uint8:
        return 255
    low, high = part.x.min(), part.x.max()
    if not np.isfinite([low, high]).all():
        raise UserError(f"{place}: {part.name} has pixels that are NaN or infinite. Replace them with numbers.")
    if low >= 0 and high <= 255 and part.x.dtype.name not in ("uint16", "int16"):
        return 1 if high <= 1 else 255
    if part.x.shape[3] == 4:
        raise UserError(f"{place}: {part.name} has four channels and a range past 0–255. Keep one or three channels.")
    return None


def _decoded(image: np.ndarray, white: int | None) -> Decoded:
    if white is None:
        return image.astype(np.float32)
    return as_image(to_8_bits(image, (0, white)))


def _table(x: np.ndarray, labels: list[str], settings: DatasetSettings, place: str) -> Examples:
    frame = pd.DataFrame(x.astype(np.float64), columns=[f"x{index}" for index in range(x.shape[1])])
    # Stand-ins, since a table's reader tidies labels and drops blank-looking ones, and these must keep their rows.
    frame = frame.assign(y=[f"class {code}" for code in np.unique(labels, return_inverse=True)[1]])
    table = examples_from_frame(frame, settings.model_copy(update={"target": "y", "group": False}), place)
    return replace(table, labels=labels, classes=None)
