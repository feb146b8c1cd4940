"""Chooses the stored size of a folder's images, and decodes them on all cores."""

import io
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from joblib import Parallel, delayed
from PIL import Image
from tqdm import tqdm

from steadfit.errors import UserError
from steadfit.data.images.encoding import as_image, opaque, resize, to_8_bits
from steadfit.data.images.files import (
    GREY_MODES,
    MAX_PIXELS,
    ImageStack,
    ImageTooLarge,
    UnreadableImage,
    decode,
    is_deep,
    open_image,
    upright_size,
)
from steadfit.machine import cores
from steadfit.data.images.pixels import PixelFile
from steadfit.schema.inputs import ImageInput

PHOTO_SIDE = 128
ONE_SIZE_SHARE = 0.9  # a few odd files do not enlarge a set of small images
SAMPLE = 500  # headers that are enough to recognise small colour images
FEW_FILES = 1000  # below this, starting processes costs more than it saves
ORIGINAL_SIDE = 256


class Header(NamedTuple):
    size: tuple[int, int]  # height, width
    grey: bool
    deep: bool


class Remark(NamedTuple):
    row: int
    kind: str  # of the finding
    reason: str


def count_headers(root: str, names: Iterable[str], place: str) -> Counter[Header]:
    """Skips the files that do not open."""
    headers: Counter[Header] = Counter()
    for name in names:
        try:
            with open_image(root + name) as image:
                headers[Header(upright_size(image), image.mode in GREY_MODES, is_deep(image))] += 1
        except ImageTooLarge:
            raise _too_large(name, place) from None
        except UnreadableImage:
            continue
    return headers


def survey(root: str, names: list[str], place: str) -> Counter[Header]:
    """All headers, except for small colour images: those take little longer to decode than to open."""
    headers = count_headers(root, names[:: len(names) // SAMPLE + 1], place)
    if len(names) < SAMPLE or (_small_size(headers) and not all(header.grey for header in headers)):
        return headers
    return count_headers(root, tqdm(names, "Checking", unit=" images", delay=2, leave=False), place)


def choose_input(headers: Counter[Header], image_size: tuple[int, int] | None) -> ImageInput:
    height, width = image_size or _small_size(headers) or (PHOTO_SIDE, PHOTO_SIDE)
    return ImageInput(height=height, width=width, channels=1 if all(header.grey for header in headers) else 3)


def _small_size(headers: Counter[Header]) -> tuple[int, int] | None:
    sizes = Counter(header.size for header in headers.elements())
    common = (size for size, count in sizes.items() if count >= ONE_SIZE_SHARE * sizes.total())
    return next((size for size in common if max(size) <= PHOTO_SIDE), None)


def decode_all(root: str, names: list[str], pixels: PixelFile, place: str) -> list[Remark]:
    batches = pixels.batches()
    parallel = Parallel(cores(), prefer="threads" if len(names) < FEW_FILES else "processes", return_as="generator")
    results = parallel(delayed(_decode_batch)(root, names[rows], rows.start, pixels, place) for rows in batches)
    remarks = []
    with tqdm(desc="Decoding", total=len(names), unit=" images", leave=False, mininterval=0.5) as bar:
        for rows, result in zip(batches, results, strict=True):
            remarks += result
            bar.update(len(names[rows]))
    return remarks


def _decode_batch(root: str, names: list[str], start: int, pixels: PixelFile, place: str) -> list[Remark]:
    images, remarks = {}, []
    spec = pixels.spec
    for row, name in enumerate(names, start):
        try:
            image, animated = decode(root + name, max(spec.height, spec.width))
        except ImageTooLarge:
            raise _too_large(name, place) from None
        except UnreadableImage as error:
            remarks.append(Remark(row, "multi_page" if isinstance(error, ImageStack) else "unreadable", str(error)))
            continue
        images[row] = resize(image, spec)
        if animated:
            remarks.append(Remark(row, "animations", ""))
    pixels.write(images)
    return remarks


def _too_large(name: str, place: str) -> UserError:
    return UserError(f"{place}: {name} has more than the limit of {MAX_PIXELS:,} pixels. Shrink it or remove it.")


def small_original(path: str) -> bytes:
    """A JPEG of the file in its own proportions, for the dataset's page."""
    image, _ = decode(path, ORIGINAL_SIDE)
    if not isinstance(image, Image.Image):
        low, high = float(image.min()), float(image.max())
        image = as_image(to_8_bits(image, (low, high) if high > low else None))
    image = opaque(image).convert("RGB")
    image.thumbnail((ORIGINAL_SIDE, ORIGINAL_SIDE))
    jpeg = io.BytesIO()
    image.save(jpeg, "JPEG", quality=85, comment=b"")
    return jpeg.getvalue()
