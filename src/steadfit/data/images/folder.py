"""Reads a folder of images, with one subfolder for each class."""

import os
from collections import defaultdict
from pathlib import Path

import numpy as np

from steadfit.errors import UserError
from steadfit.data.images.arrays import encode_pixels
from steadfit.data.images.copies import find_copies
from steadfit.data.examples import Examples
from steadfit.data.images.folder_decode import choose_input, count_headers, decode_all, small_original, survey
from steadfit.data.images.folder_groups import path_groups, suggest_groups
from steadfit.data.images.folder_layout import EXPECTED, folder_of, read_layout
from steadfit.data.listing import UNREADABLE, Listing
from steadfit.data.images.pixels import PixelFile
from steadfit.schema.dataset import DatasetSettings
from steadfit.schema.processed import Finding

SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".heic", ".heif", ".avif")
NOTES = {
    "not_images": "Left out {files} in no image format that steadfit reads.",
    "animations": "Used only the first frame of {files} with several.",
}
WARNINGS = {
    "unreadable": "Left out {files} that could not be read. Replace or remove what is listed.",
    "multi_page": "Left out {files} with several pages. Save each page that you need as a file of its own.",
    "unlabelled": "Left out {files} in no class folder, or beside the folders of the splits train, val and test.",
}


def read_folder(settings: DatasetSettings, listing: Listing, scratch: Path, place: str) -> Examples:
    root = f"{Path(settings.source.path).absolute()}{os.sep}"
    reported: dict[str, list[str]] = defaultdict(list)  # file names by kind of finding

    names = _image_names(root, listing, reported, place)
    positions, findings = read_layout(set(map(folder_of, names)), place)
    reported["unlabelled"] = [name for name in names if folder_of(name) not in positions]
    names = [name for name in names if folder_of(name) in positions]
    groups = path_groups(names, settings.group, place) if settings.group else None

    headers = survey(root, [name for name in names if positions[folder_of(name)].split in (None, "train")], place)
    if not headers:
        raise UserError(f"{place}: none of the training images can be opened. Check {names[0]}, for one.")
    spec = choose_input(headers, settings.image_size)
    pixels = PixelFile(scratch.absolute(), spec, len(names))
    pixels.create(sum(header.deep for header in headers.elements()) / headers.total(), place)

    usable = np.ones(len(names), bool)
    for row, kind, reason in decode_all(root, names, pixels, place):
        reported[kind].append(f"{names[row]}: {reason}" if kind == "unreadable" else names[row])
        usable[row] = kind == "animations"
    if not usable.any():
        raise UserError(f"{place}: none of the images can be used: each is damaged or has several pages.")
    kept = np.flatnonzero(usable)
    x = pixels.gather(kept)
    labels = {at.label for at in positions.values()}
    names = [names[row] for row in kept]
    located = [positions[folder_of(name)] for name in names]

    findings += _file_findings(reported)
    if lost := sorted(labels - {at.label for at in located}):
        message = "Some class folders hold no usable image, so the model will not know those classes."
        findings.append(Finding(kind="empty_classes", level="warning", message=message, items=lost))
    if settings.group is None:
        findings += suggest_groups(names, positions)
    resized = any(header.size != (spec.height, spec.width) for header in headers)
    return Examples(
        names=names,
        labels=[at.label for at in located],
        keys=[listing.files[name] for name in names],
        copies=find_copies(x, scratch),
        encode=lambda train_rows: encode_pixels(pixels, x, kept, train_rows),
        given=[at.split for at in located] if located[0].split else None,
        groups=[groups[row] for row in kept] if groups else None,
        findings=findings,
        original=(lambda row: small_original(root + names[row])) if resized else None,
    )


def _image_names(root: str, listing: Listing, reported: dict[str, list[str]], place: str) -> list[str]:
    """The files that are named like images or open as images."""
    names = []
    for name, digest in listing.files.items():
        if digest == UNREADABLE:
            reported["unreadable"].append(f"{name}: it is a broken link, or may not be read")
        elif name.lower().endswith(SUFFIXES) or count_headers(root, [name], place):
            names.append(name)
        else:
            reported["not_images"].append(name)
    if not names:
        raise UserError(f"{place}: the folder holds no readable {', '.join(SUFFIXES)} image. {EXPECTED}")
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
