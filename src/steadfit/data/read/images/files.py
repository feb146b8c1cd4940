"""Opens an image file, and decodes it upright and at its full depth."""

import io
import os
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError
from pillow_heif import register_heif_opener

from steadfit.errors import UserError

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
    except Exception as error:  # each decoder has its own errors for damaged data
        raise UnreadableImage(getattr(error, "strerror", None) or "it is truncated or damaged") from error


def read_header(file: File) -> Header | None:
    """None if the file does not open as an image, or is too large."""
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
        animated = getattr(image, "is_animated", False)
        if animated and image.format == "TIFF":
            raise ImageStack("it is a stack of several pages")
        animated = animated and image.format not in ("MPO", "HEIF")  # a phone's further frames are previews
        deep = is_deep(image)
        image.draft(None, (2 * side, 2 * side))  # a JPEG decodes much faster at a fraction of its size
        upright = _load_upright(image)
        if not deep:
            return upright, animated
        if image.mode in DEEP_MODES:
            values = np.asarray(upright, np.float32)[..., None]
            if not np.isfinite(values).all():
                raise UnreadableImage("some of its pixels are NaN or infinite")
            return values, animated
        high_bytes = np.asarray(upright)
        if (high_bytes[..., 3:] < 255).any():  # transparency needs the 8-bit background
            return upright, animated
        return high_bytes[..., :3].astype(np.float32) * 256 + _low_bytes(file)[..., :3], animated


def _load_upright(image: Image.Image) -> Image.Image:
    """ImageOps.exif_transpose also rewrites the other EXIF tags, and fails on a sound photo if one is malformed."""
    image.load()
    turn = TURNS.get(_orientation(image))
    return image if turn is None else image.transpose(turn)


def _orientation(image: Image.Image) -> int:
    if not image.info or image.format == "TIFF":  # the TIFF reader turns images by itself
        return 1
    try:
        return Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)  # PNG's own method would decode it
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
