"""Reads a folder of images, whose classes are its subfolders or stand in a table."""

import os
from dataclasses import replace
from pathlib import Path

from steadfit.errors import UserError
from steadfit.schema.dataset import IMAGE_SUFFIXES, DatasetSettings
from steadfit.schema.processed import Finding
from steadfit.sources.examples import Examples, Source
from steadfit.sources.formats import is_table
from steadfit.sources.images.labels import read_labelled
from steadfit.sources.images.labels_beside import with_labels
from steadfit.sources.images.layout import (
    EXPECTED,
    folder_of,
    masks_among,
    path_groups,
    read_layout,
    suggest_groups,
    unlabelled_among,
)
from steadfit.sources.images.photos import Photo, Reported, no_reports, read_header, read_photos
from steadfit.sources.listing import UNREADABLE


def read_folder(source: Source) -> Examples:
    settings, reported = source.settings, no_reports()
    photos = _photos(settings, source.files, reported)
    if settings.labels:
        return read_labelled(photos, source, reported)
    names = [photo.name for photo in photos]
    found, noted = with_labels(settings, reported["not_images"], names) if settings.labels is None else (None, [])
    if found:
        reported["not_images"].remove(str(found.labels))
        return replace(read_labelled(photos, source._replace(settings=found), reported).noting(noted), settings=found)

    reported["masks"], reported["to_predict"] = [*masks_among(names)], [*unlabelled_among(names)]
    names = sorted({*names} - {*reported["masks"], *reported["to_predict"]})
    positions, findings = read_layout(set(map(folder_of, names)))
    reported["unlabelled"] = [name for name in names if folder_of(name) not in positions]
    usable = {name for name in names if folder_of(name) in positions}
    photos = [photo for photo in photos if photo.name in usable]
    groups = path_groups([photo.name for photo in photos], settings.group) if settings.group else []

    training = [positions[folder_of(photo.name)].split in (None, "train") for photo in photos]
    kept, examples = read_photos(photos, training, settings, source.scratch, reported)
    names = [photos[row].name for row in kept]
    group = [groups[row] for row in kept] if groups else None
    located = [positions[folder_of(name)] for name in names]

    findings += noted + examples.findings
    if lost := sorted({position.label for position in positions.values()} - {position.label for position in located}):
        message = "Some class folders hold no usable image, so the model will not know those classes."
        findings.append(Finding(kind="empty_classes", level="warning", message=message, items=lost))
    if settings.group is None:
        findings += suggest_groups(names, positions)
    return replace(examples, findings=findings).assign(
        target=[position.label for position in located],
        split=[position.split for position in located] if located[0].split else None,
        group=group,
        key=group,  # keyed by its name, a group stays put as it grows
    )


def _photos(settings: DatasetSettings, files: dict[str, str], reported: Reported) -> list[Photo]:
    """The files that are named like images or open as images."""
    root = f"{Path(settings.source.path).absolute()}{os.sep}"
    photos = []
    for name, digest in files.items():
        photo = Photo(name, root + name, digest)
        if digest == UNREADABLE:
            reported["unreadable"].append(f"{name}: it is a broken link, or may not be read")
        elif name.lower().endswith(IMAGE_SUFFIXES) or read_header(photo):
            photos.append(photo)
        elif name != settings.labels:
            reported["not_images"].append(name)
    if (
        not photos
        and not settings.labels
        and (tables := [*filter(is_table, Path(settings.source.path).glob("[!.~]*"))])
    ):
        raise UserError(
            f"the folder holds tables, such as {min(tables).name}, and none is named train. "
            "Give one of them as the source, or name them train, val and test."
        )
    if not photos:
        way_out = "Put the images that `labels` names in it." if settings.labels else EXPECTED
        raise UserError(f"the folder holds no readable {', '.join(IMAGE_SUFFIXES)} image. {way_out}")
    return photos
