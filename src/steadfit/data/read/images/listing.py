"""Sorts the files of a folder into images, segmentation masks and others."""

import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from steadfit.data.read.class_folders import EXPECTED, catalog_folders
from steadfit.data.read.formats import is_table
from steadfit.data.read.images.file_names import FileIndex
from steadfit.data.read.images.files import read_header
from steadfit.errors import UserError
from steadfit.schema.dataset import IMAGE_SUFFIXES

MASK = r"(?:masks?|seg|segmentation|segmented|gt|groundtruth|ground_truth)"
IMAGE = r"(?:images?|imgs?)"


@dataclass(frozen=True)
class ImageFolder:
    """The files are named by their paths inside the folder."""

    path: Path
    images: list[str]  # with the masks, since a table of labels may name any of them
    others: list[str]

    @cached_property
    def masks(self) -> set[str]:
        return masks_among(self.images)

    @cached_property
    def index(self) -> FileIndex:
        return FileIndex(self.images, self.masks)

    @cached_property
    def classes(self) -> dict[str, str]:
        """Each image's class by its subfolder, or nothing if that gives fewer than two classes."""
        with suppress(UserError):
            catalog = catalog_folders(self.images, masks=self.masks)
            if len(set(catalog.targets)) > 1:
                return dict(zip(catalog.paths, catalog.targets, strict=True))
        return {}


def list_images(folder: Path, names: list[str]) -> ImageFolder:
    """`names` are all of the folder's files. An image is named like one, or opens as one."""
    images = [name for name in names if name.lower().endswith(IMAGE_SUFFIXES) or read_header(folder / name)]
    if images:
        return ImageFolder(folder, images, sorted({*names} - {*images}))
    if tables := [*filter(is_table, folder.glob("[!.~]*"))]:
        raise UserError(
            f"{folder} holds tables, but no images. Add the images, or give one table, such as {min(tables)}. "
            "To train on several tables, name them train, val and test."
        )
    raise UserError(f"{folder} holds no readable {', '.join(IMAGE_SUFFIXES)} image. {EXPECTED}")


def masks_among(names: list[str]) -> set[str]:
    """The segmentation masks: those whose path equals an image's but for words such as mask and image.

    So x_mask.png goes with x.png, and masks/x.png with images/x.png. A folder `mask` beside `no_mask` is a class.
    """

    def plain(name: str, words: str) -> str:
        path = re.sub(r"\.(?:png|jpe?g)(?=\.)", "", name.lower()).rpartition(".")[0]
        path = re.sub(rf"[_ .-](?:{words})(?:[_ -]\d)?$", "", path)
        return re.sub(rf"(?<![^/])(?:{words})(?:/|[_ -](?=[^/]+$))", "", path)

    marked = {name for name in names if re.search(MASK, name, re.I) and plain(name, MASK) != plain(name, "/")}
    originals = {plain(name, IMAGE) for name in names if name not in marked} if marked else set()
    bare = {path.rpartition("/")[2] for path in originals}
    masks = {name for name in marked if plain(name, f"{MASK}|{IMAGE}") in originals}
    return masks | {name for name in marked if name.lower().startswith("masks/") and plain(name, MASK) in bare}
