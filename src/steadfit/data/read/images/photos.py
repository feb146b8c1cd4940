"""Decodes a dataset's image files, wherever their classes come from, and chooses the size to store them at."""

from collections import Counter, defaultdict
from statistics import median_low
from typing import NamedTuple

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from tqdm import tqdm

from steadfit.data.examples import Examples, Source, named_in
from steadfit.data.read.catalog import Catalog, file_findings
from steadfit.data.read.images.arrays import ImageInputs, PixelFile
from steadfit.data.read.images.copies import find_copies, find_versions
from steadfit.data.read.images.files import (
    MAX_PIXELS,
    Header,
    ImageStack,
    ImageTooLarge,
    UnreadableImage,
    decode,
    read_header,
    resize,
)
from steadfit.data.read.images.rows import examples_from_catalog
from steadfit.errors import UserError
from steadfit.inputs.batch import thinned
from steadfit.machine import cores
from steadfit.schema.inputs import ImageInput

SIDES = (32, 64, 96, 128, 160, 192, 224)  # coarse, so that a few new photos seldom change the stored size
PLAIN_SIDE = 128  # for networks that are trained from scratch, and for the search for copies
SIZE_SHARE = 0.9  # if this share of the images has one small size, that size is kept
HEADER_SAMPLE = 500  # headers that are enough to recognise small colour images
FEW_FILES = 1000  # below this, starting processes costs more than it saves

Problem = tuple[int, str, str]  # a file's row, the kind of finding, and the reason


class Photo(NamedTuple):
    name: str  # of the example
    path: str
    digest: str  # of the file's content


def read_photos(catalog: Catalog, photos: list[Photo], source: Source) -> Examples:
    """Decodes the catalog's files, `photos`. Those that cannot be used are left out, and named in the findings."""
    settings, scratch = source.settings, source.scratch
    excluded = set(named_in(settings.exclude, catalog.paths).values())
    rows = [row for row in range(len(photos)) if not catalog.splits or catalog.splits[row] == "train"]
    headers = _sample_headers([photos[row] for row in rows])
    if not headers:
        first = photos[min(rows, default=0)].name
        raise UserError(f"every training image is damaged or has over {MAX_PIXELS:,} pixels. Check {first}.")
    included = _sample_headers([photos[row] for row in rows if row not in excluded]) if excluded else headers
    spec = _stored_input(included or headers, settings.image_size)
    pixels = searched = PixelFile(scratch.absolute(), spec, len(photos))
    # Copies decide the split, so they are sought at a size that neither larger photos nor `exclude` can change.
    plain = _input(headers, settings.image_size or _small_size(headers) or (PLAIN_SIDE, PLAIN_SIDE))
    if plain.shape != spec.shape:
        searched = PixelFile(scratch.absolute() / "searched", plain, len(photos))
    files = list(dict.fromkeys([pixels, searched]))
    deep_share = sum(header.deep for header in headers.elements()) / headers.total()
    for file in files:
        file.create(deep_share)

    usable = np.ones(len(photos), bool)
    problems = defaultdict(list, {kind: [*names] for kind, names in catalog.problems.items()})
    for row, kind, reason in _decode_all(photos, files):
        problems[kind].append(f"{photos[row].name}: {reason}" if kind == "unreadable" else photos[row].name)
        usable[row] = kind == "animations"
    if not usable.any():
        raise UserError("none of the images can be used: each is damaged or has several pages.")
    kept = np.flatnonzero(usable)
    gathered = [file.gather(kept) for file in files]
    names = [photos[row].name for row in kept]
    digests = [photos[row].digest for row in kept]
    alike = {"copies": find_copies(gathered[-1], scratch), "versions": find_versions(gathered[-1], scratch, names)}
    x = gathered[0]
    del gathered  # Windows cannot delete a file that is mapped
    if searched is not pixels:
        searched.path.unlink()

    resized = any(header.size != (spec.height, spec.width) for header in headers)
    images = Examples(
        pd.DataFrame({"name": names, "key": digests, "content": digests, **alike}),
        ImageInputs(pixels, x, kept, [photo.path for photo in photos] if resized else None),
        file_findings(problems),
    )
    return examples_from_catalog(catalog, kept, images)


def _sample_headers(photos: list[Photo]) -> Counter[Header]:
    """Counts all headers, or only a sample if it shows small colour images, where opening costs as much as decoding."""
    paths = [photo.path for photo in photos]
    headers = Counter(filter(None, map(read_header, thinned(paths, HEADER_SAMPLE))))
    if len(paths) < HEADER_SAMPLE or (_small_size(headers) and not all(header.grey for header in headers)):
        return headers
    return Counter(filter(None, map(read_header, tqdm(paths, "Checking", unit=" images", delay=2, leave=False))))


def _stored_input(headers: Counter[Header], image_size: tuple[int, int] | None) -> ImageInput:
    if size := image_size or _small_size(headers):
        return _input(headers, size)
    reached = median_low(min(header.size) for header in headers.elements())
    side = max((side for side in SIDES if side <= reached), default=reached)
    from_scratch = (PLAIN_SIDE, PLAIN_SIDE) if side > PLAIN_SIDE else None
    return _input(headers, (side, side)).model_copy(update={"from_scratch": from_scratch})


def _input(headers: Counter[Header], size: tuple[int, int]) -> ImageInput:
    return ImageInput(height=size[0], width=size[1], channels=1 if all(header.grey for header in headers) else 3)


def _small_size(headers: Counter[Header]) -> tuple[int, int] | None:
    """The size that nearly all images have, if it is small enough to keep."""
    sizes = Counter(header.size for header in headers.elements())
    common = (size for size, count in sizes.items() if count >= SIZE_SHARE * sizes.total())
    return next((size for size in common if max(size) <= PLAIN_SIDE), None)


def _decode_all(photos: list[Photo], files: list[PixelFile]) -> list[Problem]:
    """Fills the files, on all cores."""
    batches = files[0].batches()
    parallel = Parallel(cores(), prefer="threads" if len(photos) < FEW_FILES else "processes", return_as="generator")
    results = parallel(delayed(_decode_batch)(photos[rows], rows.start, files) for rows in batches)
    problems = []
    with tqdm(desc="Decoding", total=len(photos), unit=" images", leave=False, mininterval=0.5) as bar:
        for rows, result in zip(batches, results, strict=True):
            problems += result
            bar.update(len(photos[rows]))
    return problems


def _decode_batch(photos: list[Photo], start: int, files: list[PixelFile]) -> list[Problem]:
    images: list[dict[int, np.ndarray]] = [{} for _ in files]
    problems = []
    for row, photo in enumerate(photos, start):
        try:
            image, animated = decode(photo.path, max(files[0].spec.height, files[0].spec.width))
        except ImageTooLarge:
            raise UserError(
                f"{photo.name} has more than the limit of {MAX_PIXELS:,} pixels. Shrink it or remove it."
            ) from None
        except UnreadableImage as error:
            problems.append((row, "multi_page" if isinstance(error, ImageStack) else "unreadable", str(error)))
            continue
        for file, resized in zip(files, images, strict=True):
            resized[row] = resize(image, file.spec)
        if animated:
            problems.append((row, "animations", ""))
    for file, resized in zip(files, images, strict=True):
        file.write(resized)
    return problems
