"""Small images and datasets for the tests of image sources."""

import io
from pathlib import Path

import numpy as np
from PIL import Image

from steadfit.data.examples import Source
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


def source_of(settings, scratch=Path("unused"), files=None):
    return Source(settings, scratch, files or {})


def listed(examples, name):
    return examples.rows[name].tolist() if name in examples.rows else None


def pixels_of(examples):
    return examples.inputs.prepare([np.arange(len(examples.rows))]).x
