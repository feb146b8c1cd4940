"""Train networks as a reproducible pipeline, and learn whether a difference is real."""

import os
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from steadfit.commands.notebook.load import Model

__all__ = ["fit", "load"]


def load(run: str | os.PathLike[str]) -> "Model":
    """A trained model with `classes_`, `predict` and `predict_proba`. `run` is a run's name, or its model's folder."""
    _import_readers()
    from steadfit.commands.notebook.load import Model

    return Model(run)


def fit(
    data: Any, target: Any = None, *, project: str | os.PathLike[str], name: str | None = None, **settings: Any
) -> "Model":
    """Trains on a DataFrame or a path in the folder `project`, and gives what `load` does.

    The run is added to the project's `params.yaml` under `name`, and `dvc repro` trains it. A setting is the run's if
    a run has that key, as in `recipe="dense"`, and else the dataset's, as in `metric="roc_auc"`.
    """
    _import_readers()
    from steadfit.commands.notebook.fit import fit

    return fit(data, target, Path(project), name, settings)


def _import_readers() -> None:
    """Importing them sets Pillow's size limit and hides its warnings. Here, those are the caller's to choose."""
    from PIL import Image

    limit = Image.MAX_IMAGE_PIXELS
    with warnings.catch_warnings():
        import steadfit.data.read.images.files  # noqa: F401
    Image.MAX_IMAGE_PIXELS = limit
