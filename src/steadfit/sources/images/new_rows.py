"""Reads new images for a model from a table of pixels, or from a Parquet file of image bytes."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from steadfit.schema.inputs import ImageInput
from steadfit.sources.images.encoding import as_image, encode_image, resize, to_8_bits
from steadfit.sources.images.files import UnreadableImage
from steadfit.sources.images.parquet import NO_BYTES, image_bytes
from steadfit.sources.images.pixel_table import NOT_NUMBERS, new_pixels
from steadfit.sources.kinds import image_columns
from steadfit.sources.tables.table import row_name


def read_image_rows(
    path: Path, spec: ImageInput, sheet: str | None = None, encoding: str = "utf-8"
) -> Iterator[tuple[str, np.ndarray | str]]:
    """Each row's name, such as "row 2", with its uint8 pixels in `spec.shape` or the reason why it is unreadable."""
    if image_columns(path):
        for row, content in enumerate(image_bytes(path, []), 1):
            try:
                yield row_name(row), NO_BYTES if content is None else encode_image(content, spec)
            except UnreadableImage as error:
                yield row_name(row), str(error)
        return
    rows = partial(new_pixels, path, (spec.height, spec.width), sheet, encoding)
    white = 255 if spec.value_range or any((values > 1).any() for _, values in rows()) else 1
    for row, values in rows():
        yield row_name(row), _encode(values, white, spec)


def _encode(values: np.ndarray, white: int, spec: ImageInput) -> np.ndarray | str:
    if not np.isfinite(values).all():
        return NOT_NUMBERS
    if spec.value_range:
        return to_8_bits(resize(values, spec), spec.value_range)
    if values.min() < 0 or values.max() > 255:
        return "its pixels are outside 0–255, unlike those that the model was trained on"
    return resize(as_image(to_8_bits(values, (0, white))), spec)
