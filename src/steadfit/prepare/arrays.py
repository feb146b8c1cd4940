"""Images that arrive as arrays: the public sets and a user's `.npz` file."""

import hashlib
from pathlib import Path

import numpy as np
from PIL import Image

from steadfit.prepare.examples import Encoded, Examples
from steadfit.schema.dataset import DatasetSettings
from steadfit.schema.image_input import ImageInput
from steadfit.schema.processed import SplitName


def examples_from_arrays(
    x: np.ndarray,
    labels: list[str],
    names: list[str],
    given: list[SplitName | None] | None,
    settings: DatasetSettings,
    scratch: Path,
    place: str,
    classes: list[str] | None = None,
) -> Examples:
    """Examples from uint8 images (n, height, width, channels)."""
    keys = [hashlib.sha256(image.tobytes()).hexdigest()[:32] for image in x]
    height, width = settings.image_size or x.shape[1:3]
    spec = ImageInput(height=height, width=width, channels=x.shape[3])
    pixels = x
    if spec.shape != x.shape[1:]:
        pixels = np.lib.format.open_memmap(scratch / "x.npy", "w+", np.uint8, (len(x), *spec.shape))
        for row, image in enumerate(x):
            resized = Image.fromarray(image.squeeze(2) if spec.channels == 1 else image).resize((width, height))
            pixels[row] = np.asarray(resized).reshape(spec.shape)
    copies = np.unique(keys, return_inverse=True)[1]
    return Examples(names, labels, keys, copies, lambda _: Encoded(spec, pixels), given, classes=classes)
