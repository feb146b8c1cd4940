"""Reads a folder of images, whose classes are its subfolders or stand in a table."""

import os
from dataclasses import replace
from pathlib import Path

from steadfit.data.examples import Examples, Source
from steadfit.data.read.catalog import Catalog
from steadfit.data.read.class_folders import catalog_folders
from steadfit.data.read.images.labels import catalog_labels
from steadfit.data.read.images.labels_beside import with_labels
from steadfit.data.read.images.listing import list_images
from steadfit.data.read.images.photos import Photo, read_photos
from steadfit.data.read.listing import UNREADABLE
from steadfit.schema.dataset import DatasetSettings


def read_folder(source: Source) -> Examples:
    catalog, settings = _catalog(source)
    root = f"{Path(settings.source.path).absolute()}{os.sep}"
    photos = [Photo(path, root + path, source.files[path]) for path in catalog.paths]
    return replace(read_photos(catalog, photos, source), settings=settings)


def _catalog(source: Source) -> tuple[Catalog, DatasetSettings]:
    """Also gives the settings, with any `labels` and `target` that were found in the folder."""
    broken = {name for name, digest in source.files.items() if digest == UNREADABLE}
    folder = list_images(Path(source.settings.source.path), [name for name in source.files if name not in broken])
    settings, findings = with_labels(folder, source.settings)
    if settings.labels:
        catalog: Catalog = catalog_labels(folder, source._replace(settings=settings))
    else:
        catalog = catalog_folders(folder.images, settings.group, folder.masks)
        catalog.problems["not_images"] = folder.others
    catalog.problems["unreadable"] = [f"{name}: it is a broken link, or may not be read" for name in broken]
    return replace(catalog, findings=findings + catalog.findings), settings
