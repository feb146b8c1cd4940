"""Turns the images of a program or a request into a model's input: paths, bytes, PIL images and arrays."""

import base64
import math
import os
from collections.abc import Iterable, Iterator
from io import IOBase, TextIOBase
from typing import Any

import numpy as np
import pandas as pd
from PIL import ExifTags, Image, ImageFile

from steadfit.data.read.images.files import (
    DEEP_MODES,
    FORMATS,
    TURNS,
    UnreadableImage,
    encode_array,
    encode_deep,
    encode_image,
    resize,
    white_of,
)
from steadfit.errors import UserError
from steadfit.schema.inputs import ImageInput

CHANNELS = (1, 3, 4)
KINDS = "a path, the bytes of a file, a PIL image or a NumPy array"


def given_images(given: Any, spec: ImageInput) -> tuple[Iterator[np.ndarray], pd.Index]:
    """The pixels of one image or many, and the index for their answers."""
    if isinstance(given, pd.DataFrame | dict | set):
        raise UserError(f"This model takes images, not a {type(given).__name__}. Give a list, or one column, of them.")
    if isinstance(given, np.ndarray) and given.ndim != 1:
        images = list(given) if _is_stack(given.shape, spec) else [given]
    else:
        is_one = isinstance(given, str | bytes | bytearray | memoryview | IOBase) or not isinstance(given, Iterable)
        images = [given] if is_one else list(given)
    if not images:
        raise UserError("There are no images to classify.")
    index = given.index if isinstance(given, pd.Series) else pd.RangeIndex(len(images))
    arrays = (image for image in images if isinstance(image, np.ndarray) and image.dtype.kind in "uif")
    white = white_of(arrays)
    return (_named_pixels(name, image, white, spec) for name, image in zip(index, images, strict=True)), index


def sent_images(contents: Iterable[Any], spec: ImageInput) -> Iterator[np.ndarray]:
    """A request's images as pixels. Text is base64 and never a path, so a request cannot read the server's files."""
    for row, content in enumerate(contents, 1):
        try:
            file = base64.b64decode(content) if isinstance(content, str) else bytes(memoryview(content))
        except (ValueError, TypeError):
            raise UserError(f"Image {row} is not the content of a file, as bytes or in base64.") from None
        yield _named_pixels(row, file, None, spec)


def _is_stack(shape: tuple[int, ...], spec: ImageInput) -> bool:
    """Whether the first axis counts images. Refuses a shape that could be read either way."""
    if len(shape) == 2 and shape[1] == math.prod(spec.shape) and shape != spec.shape[:2]:
        raise UserError(
            f"An array of shape {shape} may be one image, or a flattened image in each row. "
            f"Put one image in a list, or reshape the rows to (-1, {spec.height}, {spec.width}, {spec.channels})."
        )
    if len(shape) != 3:
        return len(shape) > 3
    if shape[0] == spec.channels == 3 and shape[2] not in CHANNELS:
        raise UserError(
            f"An array of shape {shape} may be one colour image, or three grey ones. Put each image in a list."
        )
    return shape[2] not in CHANNELS or (*shape[1:], 1) == spec.shape


def _named_pixels(name: Any, image: Any, white: int | None, spec: ImageInput) -> np.ndarray:
    try:
        return _pixels(image, white, spec)
    except UnreadableImage as error:
        path = f" ({os.fspath(image)[:200]})" if isinstance(image, str | os.PathLike) else ""
        raise UserError(f"Image {name}{path} cannot be read: {error}.") from None


def _pixels(image: Any, white: int | None, spec: ImageInput) -> np.ndarray:
    if isinstance(image, str | os.PathLike):
        return encode_image(image, spec)
    if isinstance(image, bytes | bytearray | memoryview):
        return encode_image(bytes(image), spec)
    if isinstance(image, IOBase) and not isinstance(image, TextIOBase):
        if image.seekable():
            image.seek(0)  # an earlier call may have read it
        return encode_image(image.read(), spec)
    if isinstance(image, Image.Image):
        return _from_pillow(image, spec)
    if isinstance(image, np.ndarray):
        return _from_array(image, white, spec)
    raise UnreadableImage(f"its type is {type(image).__name__}. Give {KINDS}")


def _from_pillow(image: Image.Image, spec: ImageInput) -> np.ndarray:
    is_single = image.format in FORMATS and not getattr(image, "is_animated", False)
    try:
        if is_single and isinstance(image, ImageFile.ImageFile) and image.tile and image.fp:
            image.fp.seek(0)  # it is not yet decoded, so it can get exactly its file's answer
            return encode_image(image.fp.read(), spec)
        image.load()
        turn = TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except (UnreadableImage, MemoryError):
        raise
    except Exception as error:  # decoders raise many kinds of error for damaged data
        raise UnreadableImage("it is closed, truncated or damaged") from error
    image = image if turn is None else image.transpose(turn)
    return encode_deep(np.asarray(image)[..., None], spec) if image.mode in DEEP_MODES else resize(image, spec)


def _from_array(array: np.ndarray, white: int | None, spec: ImageInput) -> np.ndarray:
    values = array[..., None] if array.ndim == 2 else array
    if values.ndim == 3 and values.shape[2] not in CHANNELS:
        values = np.moveaxis(values, 0, 2)  # channels first, as torch has them
    if values.ndim != 3 or values.shape[2] not in CHANNELS or not values.size or values.dtype.kind not in "buif":
        raise UnreadableImage(
            f"it has shape {array.shape} and type {array.dtype}. "
            "Give numbers as (height, width), or as (height, width, channels) with 1, 3 or 4 channels"
        )
    return encode_array(values * np.uint8(255) if values.dtype == bool else values, white, spec)
