"""Reads the public sets, through scikit-learn and torchvision."""

from pathlib import Path

import numpy as np
import pandas as pd

from steadfit.data.examples import Examples, Source
from steadfit.data.read.images.arrays import examples_from_arrays
from steadfit.data.read.tables.source import examples_from_frame
from steadfit.schema.dataset import DatasetSettings, PublicSet
from steadfit.schema.processed import SplitName


def read_public(source: Source) -> Examples:
    public = source.settings.source.public
    assert public
    match public.reader:
        case "digits":
            return _digits(source.settings, source.scratch)
        case "iris":
            return _iris(source)
        case "diabetes":
            return _diabetes(source)
    return _torchvision_set(source.settings, public, source.scratch)


def _digits(settings: DatasetSettings, scratch: Path) -> Examples:
    from sklearn.datasets import load_digits

    digits = load_digits()
    pixels = np.round(digits.images * 255 / 16).astype(np.uint8)[..., None]  # from 17 grey levels to an ordinary image
    names = [f"digits/{index}" for index in range(len(pixels))]
    examples = examples_from_arrays({"digits": pixels}, names, settings, scratch)
    return examples.assign(target=digits.target.astype(str), value=digits.target)


def _iris(source: Source) -> Examples:
    from sklearn.datasets import load_iris

    iris = load_iris(as_frame=True)
    frame = iris.data.assign(species=iris.target_names[iris.target])
    settings = source.settings.model_copy(update={"target": "species"})
    return examples_from_frame(frame, source._replace(settings=settings))


def _diabetes(source: Source) -> Examples:
    from sklearn.datasets import load_diabetes

    frame = load_diabetes(as_frame=True, scaled=False).frame.rename(columns={"target": "progression"})
    settings = source.settings.model_copy(update={"target": "progression", "target_form": "numbers"})
    return examples_from_frame(frame, source._replace(settings=settings))


def _torchvision_set(settings: DatasetSettings, public: PublicSet, scratch: Path) -> Examples:
    from torchvision.datasets.utils import extract_archive

    from steadfit.data.read.fetch import cached_archives, torchvision_class

    published = torchvision_class(public)
    unpacked = scratch / published.__name__ / "raw" if public.reader == "idx" else scratch  # where its reader looks
    unpacked.mkdir(parents=True, exist_ok=True)
    for archive in cached_archives(public):
        extract_archive(archive, unpacked)

    pixels: dict[str, np.ndarray] = {}
    labels, names = [], []
    given: list[SplitName | None] = []
    official: tuple[SplitName, ...] = ("train", "test")
    for split in official:
        part = published(scratch, train=split == "train")
        classes = [name.split(" - ")[0] for name in part.classes]  # MNIST calls them "0 - zero" and so on
        pixels[split] = np.asarray(part.data).reshape(-1, *public.shape)
        labels += [classes[label] for label in np.asarray(part.targets)]
        names += [f"{split}/{index}" for index in range(len(part))]
        given += [split] * len(part)
    return examples_from_arrays(pixels, names, settings, scratch).assign(
        target=pd.Categorical(labels, classes, ordered=True),
        value=[int(label) if label.isdigit() else label for label in labels],
        split=given,
    )
