"""Brings a dataset's images into one uint8 array, and reads images that already come as arrays."""

import hashlib
import math
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from steadfit.data.examples import Examples, Prepared
from steadfit.data.read.images.copies import find_copies, find_versions
from steadfit.data.read.images.files import preview_jpeg, resize_array, to_8_bits, white_of
from steadfit.errors import UserError
from steadfit.inputs.batch import chunks
from steadfit.schema.dataset import DatasetSettings
from steadfit.schema.inputs import ImageInput
from steadfit.schema.processed import Finding

OUTLIER_PERCENT = 0.1  # the share of an image, at each end of its range, that may be dead or hot pixels


def check_disk(scratch: Path, needed: int) -> None:
    free = shutil.disk_usage(scratch).free
    if needed > free:
        raise UserError(
            f"preparing these images needs {needed / 1e9:,.1f} GB of disk, and {free / 1e9:,.1f} GB is free. "
            "Free some space, or set a smaller `image_size`."
        )


def move_to_front(x: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`x[rows]` for ascending rows, made in place since `x` may be larger than memory."""
    for row in np.flatnonzero(rows != np.arange(len(rows))):
        x[row] = x[rows[row]]
    return np.asarray(x[: len(rows)])


@dataclass(frozen=True)
class PixelFile:
    """The resized images, in a scratch file so that memory does not limit their number.

    It has one row for each image. Several processes may write different rows at once. Images with more than
    8 bits are also kept at full depth in `deep-*.npz`, because their range is only known after the split.
    """

    folder: Path
    spec: ImageInput
    count: int

    @property
    def path(self) -> Path:
        return self.folder / "pixels.bin"

    @property
    def row_bytes(self) -> int:
        return math.prod(self.spec.shape)

    def create(self, deep_share: float) -> None:
        self.folder.mkdir(exist_ok=True)
        # Each value takes one byte here, one in the store, and four more if it has over 8 bits.
        check_disk(self.folder, int(self.count * self.row_bytes * (2 + 4 * deep_share)))
        with self.path.open("wb") as file:
            file.truncate(self.count * self.row_bytes)

    def batches(self) -> list[slice]:
        size = max(1, min(500, 2**21 // self.row_bytes, self.count // 64))
        return [slice(start, start + size) for start in range(0, self.count, size)]

    def write(self, images: dict[int, np.ndarray]) -> None:
        """Store the results of `resize` by row."""
        with self.path.open("r+b") as file:
            file.seek(min(images, default=0) * self.row_bytes)
            for row in range(min(images, default=0), max(images, default=-1) + 1):
                ready = row in images and images[row].dtype == np.uint8
                file.write(images[row].tobytes() if ready else bytes(self.row_bytes))
        if rows := [row for row, image in images.items() if image.dtype != np.uint8]:
            values = np.stack([images[row] for row in rows])
            percentiles = np.percentile(values, [0, OUTLIER_PERCENT, 100 - OUTLIER_PERCENT, 100], axis=(1, 2, 3)).T
            np.savez(self.folder / f"deep-{rows[0]}.npz", rows=rows, values=values, percentiles=percentiles)

    def gather(self, kept: np.ndarray) -> np.ndarray:
        """Moves the rows in `kept` to the front and returns them, so call it only once.

        Deep images are scaled by the range of all images, which serves the search for copies. `prepare` rescales them.
        """
        x = move_to_front(np.memmap(self.path, np.uint8, "r+", shape=(self.count, *self.spec.shape)), kept)
        self.scale_deep(x, kept, np.arange(len(kept)))
        return x

    def scale_deep(self, x: np.ndarray, kept: np.ndarray, train_rows: np.ndarray) -> tuple[float, float] | None:
        """Writes the images of more than 8 bits into `x`, scaled by the training rows' range, and returns that."""
        training = np.zeros(self.count, bool)
        training[kept[train_rows]] = True
        percentiles = [part["percentiles"][training[part["rows"]]] for part in self._deep_parts()]
        value_range = _value_range(np.concatenate(percentiles)) if any(map(len, percentiles)) else None
        for part in self._deep_parts():
            used = np.isin(part["rows"], kept)
            for row, values in zip(np.searchsorted(kept, part["rows"][used]), part["values"][used], strict=True):
                x[row] = to_8_bits(values, value_range)
        return value_range

    def _deep_parts(self) -> Iterator[np.lib.npyio.NpzFile]:
        for path in self.folder.glob("deep-*.npz"):
            with np.load(path) as part:
                yield part


def _value_range(percentiles: np.ndarray) -> tuple[float, float]:
    """From the lowest value to the highest, narrowed where a few outliers would flatten the contrast."""
    lowest, low = percentiles[:, :2].min(axis=0)
    high, highest = percentiles[:, 2:].max(axis=0)
    if high > low:  # outliers may widen the range by a quarter at each end
        lowest, highest = max(lowest, low - (high - low) / 4), min(highest, high + (high - low) / 4)
    return float(lowest), float(highest if highest > lowest else lowest + 1)


@dataclass(frozen=True)
class ImageInputs:
    pixels: PixelFile
    x: np.ndarray
    kept: np.ndarray  # the row that each example had in `pixels`
    originals: list[str] | None = None  # the path for each row of `pixels`, if photos were resized

    few = 2_000

    def take(self, rows: np.ndarray) -> "ImageInputs":
        return ImageInputs(self.pixels, move_to_front(self.x, rows), self.kept[rows], self.originals)

    def prepare(self, training_rows: list[np.ndarray]) -> Prepared:
        """Deep images are scaled by the range of the first fold's training rows."""
        value_range = self.pixels.scale_deep(self.x, self.kept, training_rows[0])
        if value_range is None:
            return Prepared(self.pixels.spec, self.x)
        message = (
            "Images with more than 8 bits share one range from the training data: "
            f"{value_range[0]:g} is black, {value_range[1]:g} white."
        )
        spec = self.pixels.spec.model_copy(update={"value_range": value_range})
        return Prepared(spec, self.x, [Finding(kind="value_range", level="note", message=message)])

    def original(self, row: int) -> bytes | None:
        return preview_jpeg(self.originals[self.kept[row]]) if self.originals else None


def examples_from_arrays(
    arrays: dict[str, np.ndarray], names: list[str], settings: DatasetSettings, scratch: Path
) -> Examples:
    """Examples with no targets yet, from named arrays (n, height, width, channels), one after the other."""
    whites = {name: _white(name, x) for name, x in arrays.items()}
    if len(set(whites.values())) > 1:
        scales = ", ".join(f"{name} 0–{white}" if white else f"{name} neither" for name, white in whites.items())
        raise UserError(f"the splits are not scaled alike, to 0–1 or 0–255: {scales}. Scale them one way.")
    (white,) = set(whites.values())
    first = next(iter(arrays.values()))
    height, width = settings.image_size or first.shape[1:3]
    spec = ImageInput(height=height, width=width, channels=1 if first.shape[3] == 1 else 3, white=white)

    pixels = PixelFile(scratch, spec, len(names))
    pixels.create(deep_share=white is None)
    images = (image for x in arrays.values() for image in x)
    if first.shape[1:] != spec.shape or any(x.dtype != np.uint8 for x in arrays.values()):
        images = (resize_array(image, white, spec) for image in images)
    for rows in pixels.batches():
        pixels.write({row: next(images) for row in range(pixels.count)[rows]})
    kept = np.arange(pixels.count)
    x = pixels.gather(kept)
    keys = [hashlib.sha256(image.tobytes()).hexdigest()[:32] for array in arrays.values() for image in array]
    # A public set's copies are sought at its published size, so that `image_size` does not change its split.
    unresized = np.concatenate(list(arrays.values())) if settings.source.public and settings.image_size else x
    rows = pd.DataFrame({"name": names, "key": keys, "content": keys, "copies": find_copies(unresized, scratch)})
    # A public set was not augmented, and keeps the split that its published scores rest on.
    versions = None if settings.source.public else find_versions(x, scratch)
    return Examples(rows, ImageInputs(pixels, x, kept)).assign(versions=versions)


def _white(name: str, x: np.ndarray) -> Literal[1, 255] | None:
    """The value that stands for white, or None where the range has to be fitted, as for 16-bit files."""
    if x.dtype == np.uint8:
        return 255
    low, high = x.min(), x.max()
    if not np.isfinite([low, high]).all():
        raise UserError(f"{name} has pixels that are NaN or infinite. Replace them with numbers.")
    if low >= 0 and high <= 255 and x.dtype.name not in ("uint16", "int16"):
        return white_of(x[part] for part in chunks(len(x), x[0].nbytes)) or 1
    if x.shape[3] == 4:
        raise UserError(f"{name} has four channels and a range past 0–255. Keep one or three channels.")
    return None
