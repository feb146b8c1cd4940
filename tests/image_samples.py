"""Small images and datasets for the tests of image sources."""

import io

import numpy as np
from PIL import Image

from steadfit.schema.dataset import DatasetSettings


def photo(seed, width=32, height=32):
    """Smooth patches of colour, as in a photo."""
    patches = np.random.default_rng(seed).integers(30, 220, (5, 5, 3), dtype=np.uint8)
    return Image.fromarray(patches).resize((width, height), Image.Resampling.BICUBIC)


def saved(image, file_format="PNG", **options):
    file = io.BytesIO()
    image.save(file, file_format, **options)
    return file.getvalue()


def dataset_settings(path, kind="folder", **changes):
    defaults = {
        "source": {"path": str(path), "kind": kind, "public": None},
        "split": {"val": 0.15, "test": 0.2, "seed": 0},
        "ignore": [],
        "keep": [],
        "encoding": "utf-8",
    }
    return DatasetSettings(**dict.fromkeys(["group", "image_size", "target", "sheet"]) | defaults | changes)


def pixels_of(examples):
    return examples.inputs([np.arange(len(examples.names))]).x
