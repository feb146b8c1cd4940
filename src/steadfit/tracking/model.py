"""Wraps a trained model as an MLflow model. It brings steadfit's source along, and holds no pickle."""

import shutil
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from steadfit.installation import FOR_IMAGES, TO_ANSWER, pinned
from steadfit.models.trained.loader import copy_best_seed, open_weights
from steadfit.models.trained.manifest import Manifest
from steadfit.models.trained.predictor import needs_torch
from steadfit.networks.user_code import user_code_folder
from steadfit.paths import PACKAGE
from steadfit.schema.inputs import IMAGE
from steadfit.tasks.registry import task_of
from steadfit.tracking.client import import_mlflow
from steadfit.tracking.runs import column_types


def requirements(manifest: Manifest) -> list[str]:
    """What the model needs to answer, beside MLflow."""
    packages = [*TO_ANSWER, *FOR_IMAGES] if manifest.takes_images else [*TO_ANSWER]
    if needs_torch(manifest):
        packages += ["hydra-core", "scipy", "torch"]
    if manifest.encoder:
        packages.append("transformers")
    if any("backbone" in spec.arguments for spec in manifest.specs) or manifest.backbone:
        packages += ["timm", "torchvision"]
    return pinned(packages)


def save_mlflow_model(model_folder: Path, folder: Path) -> None:
    import_mlflow()
    from mlflow.models import ModelSignature
    from mlflow.pyfunc import save_model
    from mlflow.types.schema import AnyType, ColSpec, Schema

    manifest = open_weights(model_folder).manifest
    code = [PACKAGE, user_code_folder()] if any(spec.code_hash for spec in manifest.specs) else [PACKAGE]
    # MLflow enforces a type before the model sees a cell: `double` refuses 3 and "3.5", and `string` an empty column.
    # So a column takes any type, and its real one is in the metadata and in the run's dataset.
    inputs = [ColSpec(AnyType(), column.name) for column in manifest.columns]
    if manifest.backbone or not inputs:
        inputs.append(ColSpec("binary", IMAGE))
    task = task_of(manifest)
    no_answers = np.empty((0, task.answer_width))
    columns = task.columns(no_answers, task.choose(no_answers, np.zeros(1)))
    outputs = [ColSpec("double" if cells.dtype.kind == "f" else "string", name) for name, cells in columns.items()]
    outputs.append(ColSpec("boolean", "unfamiliar"))
    signature = ModelSignature(Schema(inputs), Schema(outputs))
    # MLflow warns that there is no input example, which would be the user's data.
    with TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
        data = Path(scratch, "bundle")
        data.mkdir()
        copy_best_seed(model_folder, data)
        loader = "steadfit.models.trained.served"
        save_model(
            str(folder),
            loader,
            str(data),
            [*map(str, code)],
            signature=signature,
            pip_requirements=requirements(manifest),
            metadata={"column_types": column_types(manifest.columns)},
        )
    shutil.rmtree(folder / "code/steadfit/template", ignore_errors=True)  # a wheel's files for `steadfit init`
