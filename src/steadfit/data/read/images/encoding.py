"""Turns an image into a model's input. Stored examples and new files both take this path."""

import io
from collections.abc import Iterable
from typing import Literal

import numpy as np
from PIL import Image, ImageStat

from steadfit.data.read.images.files import Decoded, File, UnreadableImage, decode
from steadfit.schema.inputs import ImageInput

FILTER = Image.Resampling.BILINEAR  # Pillow widens it when shrinking, and it never overshoots
LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # as in Pillow's conversion to grey
LOST_ON_WHITE = 230  # a transparent drawing that is brighter than this, on average, goes on black
PREVIEW_SIDE = 256


def encode_image(file: File, spec: ImageInput) -> np.ndarray:
    """A file's pixels, uint8 (height, width, channels). Raises `UnreadableImage`."""
    image, _ = decode(file, max(spec.height, spec.width))
    return to_8_bits(resize(image, spec), spec.value_range)


def white_of(arrays: Iterable[np.ndarray]) -> Literal[1, 255] | None:
    """Whether pixels run up to 1 or to 255, or None if all are 0 or 1. Resizing may push a few a little past 1."""
    bright, dim, has_fractions = 0.0, 0.0, False
    for array in arrays:
        bright += array.sum(where=array >= 2, dtype=float)
        dim += array.sum(where=array < 2, dtype=float)
        has_fractions = has_fractions or (array.dtype.kind == "f" and bool((array[array < 2] % 1).any()))
    return 1 if has_fractions and dim > bright else 255 if bright else None


def encode_array(values: np.ndarray, white: int | None, spec: ImageInput) -> np.ndarray:
    """As `encode_image`, for numbers (height, width, channels). `white` is what the images around it show."""
    if values.dtype != np.uint8 and (spec.value_range or values.dtype == np.uint16):
        return encode_deep(values, spec)
    if not (values.min() >= 0 and values.max() <= 255):
        raise UnreadableImage("its pixels are outside 0–255. Give them as they are, without normalising")
    return resize_array(values, white_of([values]) or spec.white or white or 1, spec)


def encode_deep(values: np.ndarray, spec: ImageInput) -> np.ndarray:
    """Pixels of more than 8 bits, in the units of the training images."""
    if not np.isfinite(values).all():
        raise UnreadableImage("some of its pixels are NaN or infinite")
    return to_8_bits(resize_array(values[..., :3], None, spec), spec.value_range)


def resize_array(values: np.ndarray, white: int | None, spec: ImageInput) -> np.ndarray:
    """With no `white`, the pixels keep their own units."""
    return resize(values.astype(np.float32) if white is None else as_image(to_8_bits(values, (0, white))), spec)


def resize(image: Decoded, spec: ImageInput) -> np.ndarray:
    """Stretch to `spec.shape`. An 8-bit image gives uint8; a deeper one gives float32 in its own units."""
    size = (spec.width, spec.height)
    if isinstance(image, np.ndarray):
        if image.shape[2] > spec.channels:
            image = (image * LUMA).sum(axis=2, keepdims=True)
        bands = [Image.fromarray(band).resize(size, FILTER) for band in np.moveaxis(image, 2, 0)]
        return np.broadcast_to(np.stack([np.asarray(band) for band in bands], axis=2), spec.shape)
    image = opaque(image)
    if image.mode != (mode := "L" if spec.channels == 1 else "RGB"):
        image = image.convert(mode) if spec.channels == 3 else image.convert("RGB").convert(mode)
    if image.size != size:
        image = image.resize(size, FILTER)
    return np.frombuffer(image.tobytes(), np.uint8).reshape(spec.shape)


def opaque(image: Image.Image) -> Image.Image:
    """Put a transparent image on white, or on black if it would not show on white."""
    if not image.has_transparency_data:
        return image
    image = image.convert("RGBA")
    visible = ImageStat.Stat(image.convert("L"), mask=image.getchannel("A"))
    lost = visible.count[0] and visible.mean[0] > LOST_ON_WHITE
    background = Image.new("RGB", image.size, "black" if lost else "white")
    background.paste(image, mask=image)
    return background


def to_8_bits(values: np.ndarray, value_range: tuple[float, float] | None) -> np.ndarray:
    if values.dtype == np.uint8:
        return values
    low, high = value_range or (0.0, 1.0 if values.max() <= 1 else 65535.0)
    return np.rint(np.clip((values.astype(np.float64) - low) * (255 / (high - low)), 0, 255)).astype(np.uint8)


def as_image(pixels: np.ndarray) -> Image.Image:
    """uint8 (height, width, channels) as Pillow's image."""
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def preview_jpeg(path: str) -> bytes:
    """A JPEG of the file in its own proportions, for the dataset's page."""
    image, _ = decode(path, PREVIEW_SIDE)
    if not isinstance(image, Image.Image):
        low, high = float(image.min()), float(image.max())
        image = as_image(to_8_bits(image, (low, high) if high > low else None))
    image = opaque(image).convert("RGB")
    image.thumbnail((PREVIEW_SIDE, PREVIEW_SIDE))
    jpeg = io.BytesIO()
    image.save(jpeg, "JPEG", quality=85, comment=b"")
    return jpeg.getvalue()
