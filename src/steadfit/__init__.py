"""Train networks as a reproducible pipeline, and learn whether a difference is real."""

import os
import warnings
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from steadfit.deploy.loaded import Model

__all__ = ["load"]


def load(run: str | os.PathLike[str]) -> "Model":
    """A trained model with `classes_`, `predict` and `predict_proba`. `run` is a run's name, or its model's folder."""
    from PIL import Image

    # Importing this module sets Pillow's size limit and hides its warnings. Here, those are the caller's to choose.
    limit = Image.MAX_IMAGE_PIXELS
    with warnings.catch_warnings():
        import steadfit.sources.images.files  # noqa: F401
    Image.MAX_IMAGE_PIXELS = limit

    from steadfit.deploy.loaded import Model

    return Model(run)
