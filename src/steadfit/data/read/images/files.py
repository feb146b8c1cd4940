"""Turns one image into a model's input: decodes it upright and at its full depth, then resizes it.

Stored examples and new files both take this path.
"""

import io
import os
import struct
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Literal, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageStat, UnidentifiedImageError
from pillow_heif import register_heif_opener

from steadfit.errors import UserError
from steadfit.schema.inputs import ImageInput

MAX_PIXELS = 120_000_000  # admits a phone's 108-megapixel photos
FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF", "HEIF", "AVIF", "PPM")
DEEP_MODES = ("I;16", "I;16B", "I;16L", "I;16N", "I", "F")
GREY_MODES = ("1", "L", "LA", *DEEP_MODES)
TURNS = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

File = str | os.PathLike[str] | bytes  # a path, or the content itself
Decoded = Image.Image | np.ndarray  # an array, float32 (height, width, channels), where 8 bits cannot hold it

register_heif_opener(thumbnails=False)  # a thumbnail may predate an edit
Image.MAX_IMAGE_PIXELS = MAX_PIXELS
warnings.filterwarnings("ignore", module=r"PIL\.")  # Pillow's warnings name no file, and real faults raise errors

FILTER = Image.Resampling.BILINEAR  # Pillow widens it when shrinking, and it never overshoots
LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # as in Pillow's conversion to grey
LOST_ON_WHITE = 230  # a transparent drawing that is brighter than this, on average, goes on black
PREVIEW_SIDE = 256


class Header(NamedTuple):
    size: tuple[int, int]  # height, width
    grey: bool
    deep: bool


class UnreadableImage(UserError):
    """Says what is wrong with the file. The caller knows its name."""


class ImageStack(UnreadableImage):
    """A TIFF with several pages. Using only one of them would silently drop data."""


class ImageTooLarge(UnreadableImage):
    """Raised from the header, before any memory is spent on decoding."""


@contextmanager
def open_image(file: File) -> Iterator[ImageFile.ImageFile]:
    """Reads only the header. Any failure, here or while decoding in the block, becomes `UnreadableImage`."""
    try:
        with Image.open(io.BytesIO(file) if isinstance(file, bytes) else file, formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        raise ImageTooLarge(f"it has more than the limit of {MAX_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise UnreadableImage("it is damaged, or not in an image format that steadfit reads") from None
    except (UnreadableImage, MemoryError):
        raise
    except Exception as error:  # decoders raise many kinds of error for damaged data
        raise UnreadableImage(getattr(error, "strerror", None) or "it is truncated or damaged") from error


def read_header(file: File) -> Header | None:
    """The header, or None if the file does not open as an image or is too large."""
    with suppress(UnreadableImage), open_image(file) as image:
        return Header(upright_size(image), image.mode in GREY_MODES, is_deep(image))
    return None


def upright_size(image: Image.Image) -> tuple[int, int]:
    """Height and width as displayed, from the header."""
    return image.size if _orientation(image) in (5, 6, 7, 8) else (image.height, image.width)


def is_deep(image: ImageFile.ImageFile) -> bool:
    """Whether a file that is not yet decoded has more than 8 bits for each channel."""
    return image.mode in DEEP_MODES or _raw_mode(image).startswith(("RGB;16", "RGBA;16", "RGBX;16"))


def decode(file: File, side: int) -> tuple[Decoded, bool]:
    """The picture, with enough detail for `side` pixels each way, and whether it is an animation's first frame."""
    with open_image(file) as image:
        has_frames = getattr(image, "is_animated", False)
        if has_frames and image.format == "TIFF":
            raise ImageStack("it is a stack of several pages")
        animated = has_frames and image.format not in ("MPO", "HEIF")  # a phone's further frames are previews
        deep = is_deep(image)
        image.draft(None, (2 * side, 2 * side))  # a JPEG decodes much faster at a fraction of its size
        upright = _load_upright(image)
        if not deep:
            return upright, animated
        if image.mode in DEEP_MODES:
            return _finite(np.asarray(upright, np.float32)[..., None]), animated
        high_bytes = np.asarray(upright)
        if (high_bytes[..., 3:] < 255).any():  # transparency needs the 8-bit background
            return upright, animated
        return high_bytes[..., :3].astype(np.float32) * 256 + _low_bytes(file)[..., :3], animated


def _finite(values: np.ndarray) -> np.ndarray:
    if not np.isfinite(values).all():
        raise UnreadableImage("some of its pixels are NaN or infinite")
    return values


def _load_upright(image: Image.Image) -> Image.Image:
    """Decodes and turns the image. ImageOps.exif_transpose would fail on a sound photo with a malformed EXIF tag."""
    image.load()
    turn = TURNS.get(_orientation(image))
    return image if turn is None else image.transpose(turn)


def _orientation(image: Image.Image) -> int:
    if not image.info or image.format == "TIFF":  # the TIFF reader turns images by itself
        return 1
    try:
        return Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)  # PNG's override would decode it
    except (SyntaxError, struct.error):  # malformed EXIF data, which image viewers ignore too
        return 1


def _raw_mode(image: ImageFile.ImageFile) -> str:
    if image.format not in ("PNG", "TIFF"):
        return ""
    arguments = image.tile[0].args
    return str(arguments[0] if isinstance(arguments, tuple) else arguments)


def _low_bytes(file: File) -> np.ndarray:
    """The low bytes of 16-bit colour, for which Pillow has no mode: it keeps only the high ones.

    Told the opposite byte order, its decoder keeps the low ones instead. No argument of `Image.open` does that.
    """
    with open_image(file) as image:
        raw_mode = _raw_mode(image)
        opposite = raw_mode[:-1] + ("L" if raw_mode.endswith("B") else "B")
        image.tile = [
            tile._replace(args=(opposite, *tile.args[1:]) if isinstance(tile.args, tuple) else opposite)
            for tile in image.tile
        ]
        return np.asarray(_load_upright(image))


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
    if has_fractions and dim > bright:
        return 1
    return 255 if bright else None


def encode_array(values: np.ndarray, white: int | None, spec: ImageInput) -> np.ndarray:
    """As `encode_image`, for numbers (height, width, channels). `white` is that of the other images given."""
    if values.dtype != np.uint8 and (spec.value_range or values.dtype == np.uint16):
        return encode_deep(values, spec)
    if not (values.min() >= 0 and values.max() <= 255):
        raise UnreadableImage("its pixels are outside 0–255. Give them as they are, without normalising")
    return resize_array(values, white_of([values]) or spec.white or white or 1, spec)


def encode_deep(values: np.ndarray, spec: ImageInput) -> np.ndarray:
    """Encodes pixels of more than 8 bits, which must be in the units of the training images."""
    return to_8_bits(resize_array(_finite(values)[..., :3], None, spec), spec.value_range)


def resize_array(values: np.ndarray, white: int | None, spec: ImageInput) -> np.ndarray:
    """Resizes to uint8 with this value as white, or with no `white` to float32 in the array's units."""
    return resize(values.astype(np.float32) if white is None else as_image(to_8_bits(values, (0, white))), spec)


def resize(image: Decoded, spec: ImageInput) -> np.ndarray:
    """Stretch to `spec.shape`. An 8-bit image gives uint8; a deeper one gives float32 in the file's units."""
    size = (spec.width, spec.height)
    if isinstance(image, np.ndarray):
        if image.shape[2] > spec.channels:
            image = (image * LUMA).sum(axis=2, keepdims=True)
        bands = [Image.fromarray(band).resize(size, FILTER) for band in np.moveaxis(image, 2, 0)]
        return np.broadcast_to(np.stack([np.asarray(band) for band in bands], axis=2), spec.shape)
    image = opaque(image)
    mode = "L" if spec.channels == 1 else "RGB"
    if image.mode != mode:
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
    """A JPEG of the file in its original proportions, for the dataset's page."""
    image, _ = decode(path, PREVIEW_SIDE)
    if not isinstance(image, Image.Image):
        low, high = float(image.min()), float(image.max())
        image = as_image(to_8_bits(image, (low, high) if high > low else None))
    image = opaque(image).convert("RGB")
    image.thumbnail((PREVIEW_SIDE, PREVIEW_SIDE))
    jpeg = io.BytesIO()
    image.save(jpeg, "JPEG", quality=85, comment=b"")
    return jpeg.getvalue()
