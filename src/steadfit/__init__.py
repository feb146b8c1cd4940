"""Train networks as a reproducible pipeline, and learn whether a difference is real."""

import os
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from steadfit.commands.notebook.load import TrainedModel

__all__ = ["fit", "load"]


def load(run: str | os.PathLike[str]) -> "TrainedModel":
    """Returns a model with `classes_`, `predict` and `predict_proba`. `run` is a run's name, or its model's folder."""
    _import_readers()
    from steadfit.commands.notebook.load import TrainedModel

    return TrainedModel(run)


def fit(
    data: Any, target: Any = None, *, project: str | os.PathLike[str], name: str | None = None, **settings: Any
) -> "TrainedModel":
    """Trains on a DataFrame or a path in the folder `project`, and returns the model as `load` does.

    The run is added to the project's `params.yaml` under `name`, and `dvc repro` trains it. A setting is the run's if
    a run has that key, as in `recipe="dense"`, and else the dataset's, as in `metric="roc_auc"`.
    """
    _import_readers()
    from steadfit.commands.notebook.fit import fit

    return fit(data, target, Path(project), name, settings)


def _import_readers() -> None:
    """Imports the image readers, and undoes what that does to Pillow's size limit and to the caller's warnings."""
    from PIL import Image

    limit = Image.MAX_IMAGE_PIXELS
    with warnings.catch_warnings():
        import steadfit.data.read.images.files  # noqa: F401
    Image.MAX_IMAGE_PIXELS = limit
