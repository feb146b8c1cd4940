"""Reads the images in a folder such as unlabelled/, for a student to learn from."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from steadfit.data.examples import Examples, Prepared, Source, Unlabelled
from steadfit.data.read.catalog import path_groups
from steadfit.data.read.images.arrays import check_disk
from steadfit.data.read.images.copies import find_copies, find_versions
from steadfit.data.read.images.files import UnreadableImage, encode_image
from steadfit.inputs.batch import chunks, thinned
from steadfit.machine import thread_map
from steadfit.schema.inputs import ImageInput

MOST_IMAGES = 20_000


def read_unlabelled(source: Source, names: list[str], examples: Examples, prepared: Prepared) -> Unlabelled | None:
    """An image whose group is unknown may belong to one that is held out, so it is left out."""
    spec, settings, scratch = prepared.description, source.settings, source.scratch
    if not isinstance(spec, ImageInput) or examples.group_column:  # they lack the table's columns
        return None
    pattern = settings.group or ""
    names = thinned(sorted(name for name in {*names} - {*settings.exclude} if re.search(pattern, name)), MOST_IMAGES)
    labelled = len(prepared.x)
    check_disk(scratch, (2 * labelled + 2 * len(names)) * prepared.x[0].nbytes)
    x = np.asarray(
        np.memmap(scratch / "with-unlabelled.bin", np.uint8, "w+", shape=(labelled + len(names), *spec.shape))
    )
    x[:labelled] = prepared.x

    def decoded(name: str) -> np.ndarray | None:
        try:
            return encode_image(Path(settings.source.path, name), spec)
        except UnreadableImage:
            return None

    kept = examples.rows["name"].tolist()
    for part in chunks(len(names), x[0].nbytes):
        for name, image in zip(names[part], thread_map(decoded, names[part]), strict=True):
            if image is not None:
                x[len(kept)] = image
                kept.append(name)
    if len(kept) == labelled:
        return None
    x = x[: len(kept)]
    ties = [find_copies(x, scratch), find_versions(x, scratch, kept)]
    if pattern:
        ties.append(pd.factorize(np.array(path_groups(kept, pattern)))[0])
    return Unlabelled(x[labelled:], ties)
