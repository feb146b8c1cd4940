"""Reads a folder of images: finds the files, chooses the stored size, and decodes them."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from joblib import Parallel, delayed
from tqdm import tqdm

from steadfit.data.examples import Examples
from steadfit.data.images.arrays import PixelFile
from steadfit.data.images.copies import find_copies
from steadfit.data.images.encoding import preview_jpeg, resize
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
from steadfit.data.images.layout import EXPECTED, folder_of, path_groups, read_layout, suggest_groups
from steadfit.data.listing import UNREADABLE, Listing
from steadfit.errors import UserError
from steadfit.machine import cores
from steadfit.schema.dataset import IMAGE_SUFFIXES, DatasetSettings
from steadfit.schema.inputs import ImageInput
from steadfit.schema.processed import Finding

NOTES = {
    "not_images": "Left out {files} in no image format that steadfit reads.",
    "animations": "Used only the first frame of {files} with several.",
}
WARNINGS = {
    "unreadable": "Left out {files} that could not be read. Replace or remove what is listed.",
    "multi_page": "Left out {files} with several pages. Save each page that you need as a file of its own.",
    "unlabelled": "Left out {files} in no class folder, or beside the folders of the splits train, val and test.",
}
PHOTO_SIDE = 128
ONE_SIZE_SHARE = 0.9  # a few odd files do not enlarge a set of small images
HEADER_SAMPLE = 500  # headers that are enough to recognise small colour images
FEW_FILES = 1000  # below this, starting processes costs more than it saves

Problem = tuple[int, str, str]  # a file's row, the kind of finding, and the reason


class Header(NamedTuple):
    size: tuple[int, int]  # height, width
    grey: bool
    deep: bool


def read_folder(settings: DatasetSettings, listing: Listing, scratch: Path) -> Examples:
    root = f"{Path(settings.source.path).absolute()}{os.sep}"
    reported: dict[str, list[str]] = defaultdict(list)  # file names by kind of finding

    names = _image_names(root, listing, reported)
    positions, findings = read_layout(set(map(folder_of, names)))
    reported["unlabelled"] = [name for name in names if folder_of(name) not in positions]
    names = [name for name in names if folder_of(name) in positions]
    groups = path_groups(names, settings.group) if settings.group else []

    headers = _sample_headers(root, [name for name in names if positions[folder_of(name)].split in (None, "train")])
    if not headers:
        raise UserError(f"none of the training images can be opened. Check {names[0]}, for one.")
    spec = _choose_input(headers, settings.image_size)
    pixels = PixelFile(scratch.absolute(), spec, len(names))
    pixels.create(sum(header.deep for header in headers.elements()) / headers.total())

    usable = np.ones(len(names), bool)
    for row, kind, reason in _decode_all(root, names, pixels):
        reported[kind].append(f"{names[row]}: {reason}" if kind == "unreadable" else names[row])
        usable[row] = kind == "animations"
    if not usable.any():
        raise UserError("none of the images can be used: each is damaged or has several pages.")
    kept = np.flatnonzero(usable)
    x = pixels.gather(kept)
    labels = {position.label for position in positions.values()}
    names = [names[row] for row in kept]
    groups = [groups[row] for row in kept] if groups else []
    located = [positions[folder_of(name)] for name in names]

    findings += _file_findings(reported)
    if lost := sorted(labels - {position.label for position in located}):
        message = "Some class folders hold no usable image, so the model will not know those classes."
        findings.append(Finding(kind="empty_classes", level="warning", message=message, items=lost))
    if settings.group is None:
        findings += suggest_groups(names, positions)
    resized = any(header.size != (spec.height, spec.width) for header in headers)
    return Examples(
        names=names,
        labels=[position.label for position in located],
        keys=groups or [listing.files[name] for name in names],  # keyed by its name, a group stays put as it grows
        copies=find_copies(x, scratch),
        inputs=partial(pixels.inputs, x, kept),
        given=[position.split for position in located] if located[0].split else None,
        groups=groups or None,
        contents=[listing.files[name] for name in names],
        findings=findings,
        original=(lambda row: preview_jpeg(root + names[row])) if resized else None,
    )


def _image_names(root: str, listing: Listing, reported: dict[str, list[str]]) -> list[str]:
    """The files that are named like images or open as images."""
    names = []
    for name, digest in listing.files.items():
        if digest == UNREADABLE:
            reported["unreadable"].append(f"{name}: it is a broken link, or may not be read")
        elif name.lower().endswith(IMAGE_SUFFIXES) or _count_headers(root, [name]):
            names.append(name)
        else:
            reported["not_images"].append(name)
    if not names:
        raise UserError(f"the folder holds no readable {', '.join(IMAGE_SUFFIXES)} image. {EXPECTED}")
    return names


def _file_findings(reported: dict[str, list[str]]) -> list[Finding]:
    return [
        Finding(
            kind=kind,
            level="note" if kind in NOTES else "warning",
            message=message.format(files=f"{len(items):,} files" if len(items) > 1 else "1 file"),
            items=sorted(items),
        )
        for kind, message in (WARNINGS | NOTES).items()
        if (items := reported[kind])
    ]


def _count_headers(root: str, names: Iterable[str]) -> Counter[Header]:
    """Skips the files that do not open."""
    headers: Counter[Header] = Counter()
    for name in names:
        try:
            with open_image(root + name) as image:
                headers[Header(upright_size(image), image.mode in GREY_MODES, is_deep(image))] += 1
        except ImageTooLarge:
            raise _too_large(name) from None
        except UnreadableImage:
            continue
    return headers


def _sample_headers(root: str, names: list[str]) -> Counter[Header]:
    """Counts all headers, or only a sample if it shows small colour images, where opening costs as much as decoding."""
    headers = _count_headers(root, names[:: len(names) // HEADER_SAMPLE + 1])
    if len(names) < HEADER_SAMPLE or (_small_size(headers) and not all(header.grey for header in headers)):
        return headers
    return _count_headers(root, tqdm(names, "Checking", unit=" images", delay=2, leave=False))


def _choose_input(headers: Counter[Header], image_size: tuple[int, int] | None) -> ImageInput:
    height, width = image_size or _small_size(headers) or (PHOTO_SIDE, PHOTO_SIDE)
    return ImageInput(height=height, width=width, channels=1 if all(header.grey for header in headers) else 3)


def _small_size(headers: Counter[Header]) -> tuple[int, int] | None:
    """The size that nearly all images have, if it is small enough to keep."""
    sizes = Counter(header.size for header in headers.elements())
    common = (size for size, count in sizes.items() if count >= ONE_SIZE_SHARE * sizes.total())
    return next((size for size in common if max(size) <= PHOTO_SIDE), None)


def _decode_all(root: str, names: list[str], pixels: PixelFile) -> list[Problem]:
    """Fills `pixels`, on all cores."""
    batches = pixels.batches()
    parallel = Parallel(cores(), prefer="threads" if len(names) < FEW_FILES else "processes", return_as="generator")
    results = parallel(delayed(_decode_batch)(root, names[rows], rows.start, pixels) for rows in batches)
    problems = []
    with tqdm(desc="Decoding", total=len(names), unit=" images", leave=False, mininterval=0.5) as bar:
        for rows, result in zip(batches, results, strict=True):
            problems += result
            bar.update(len(names[rows]))
    return problems


def _decode_batch(root: str, names: list[str], start: int, pixels: PixelFile) -> list[Problem]:
    images, problems = {}, []
    spec = pixels.spec
    for row, name in enumerate(names, start):
        try:
            image, animated = decode(root + name, max(spec.height, spec.width))
        except ImageTooLarge:
            raise _too_large(name) from None
        except UnreadableImage as error:
            problems.append((row, "multi_page" if isinstance(error, ImageStack) else "unreadable", str(error)))
            continue
        images[row] = resize(image, spec)
        if animated:
            problems.append((row, "animations", ""))
    pixels.write(images)
    return problems


def _too_large(name: str) -> UserError:
    return UserError(f"{name} has more than the limit of {MAX_PIXELS:,} pixels. Shrink it or remove it.")
