"""Reads the public sets, with scikit-learn's and torchvision's own readers."""

from pathlib import Path

import numpy as np

from steadfit.data.images.arrays import examples_from_arrays
from steadfit.data.download import torchvision_class
from steadfit.data.examples import Examples
from steadfit.data.tables.source import examples_from_frame
from steadfit.schema.dataset import DatasetSettings, PublicSet
from steadfit.schema.processed import SplitName


def read_public(settings: DatasetSettings, public: PublicSet, raw: Path, scratch: Path, place: str) -> Examples:
    match public.reader:
        case "digits":
            return _digits(settings, scratch, place)
        case "iris":
            return _iris(settings, place)
    return _torchvision_set(settings, public, raw, scratch, place)


def _digits(settings: DatasetSettings, scratch: Path, place: str) -> Examples:
    from sklearn.datasets import load_digits

    digits = load_digits()
    pixels = np.round(digits.images * 255 / 16).astype(np.uint8)[..., None]  # from 17 grey levels to an ordinary image
    names = [f"digits/{index}" for index in range(len(pixels))]
    return examples_from_arrays(pixels, [str(label) for label in digits.target], names, None, settings, scratch, place)


def _iris(settings: DatasetSettings, place: str) -> Examples:
    from sklearn.datasets import load_iris

    iris = load_iris(as_frame=True)
    frame = iris.data.assign(species=iris.target_names[iris.target])
    return examples_from_frame(frame, settings.model_copy(update={"target": "species"}), place)


def _torchvision_set(settings: DatasetSettings, public: PublicSet, raw: Path, scratch: Path, place: str) -> Examples:
    from torchvision.datasets.utils import extract_archive

    published = torchvision_class(public)
    unpacked = scratch / published.__name__ / "raw" if public.reader == "idx" else scratch  # where its reader looks
    unpacked.mkdir(parents=True, exist_ok=True)
    for archive in raw.glob("*.gz"):
        extract_archive(archive, unpacked)

    pixels, labels, names = [], [], []
    given: list[SplitName | None] = []
    official: tuple[SplitName, ...] = ("train", "test")
    for split in official:
        part = published(scratch, train=split == "train")
        classes = [name.split(" - ")[0] for name in part.classes]  # MNIST calls them "0 - zero" and so on
        pixels.append(np.asarray(part.data).reshape(-1, *public.shape))
        labels += [classes[label] for label in np.asarray(part.targets)]
        names += [f"{split}/{index}" for index in range(len(part))]
        given += [split] * len(part)
    return examples_from_arrays(np.concatenate(pixels), labels, names, given, settings, scratch, place, classes)
