"""Writes a model in MLflow's format."""

import warnings
from pathlib import Path

from steadfit.tracking.library import import_mlflow


def save_pyfunc(
    folder: Path, loader: str, data: Path, columns: list[str] | None, code: list[Path], requirements: list[str]
) -> None:
    """An MLflow model that takes rows with these columns, or else image files."""
    import_mlflow()
    from mlflow.models import ModelSignature
    from mlflow.pyfunc import save_model
    from mlflow.types.schema import AnyType, ColSpec, Schema

    # A column takes any type, since the model reads cells as it reads a file's. MLflow would refuse 3 for 3.0.
    inputs = [ColSpec(AnyType(), name) for name in columns] if columns else [ColSpec("binary", "image")]
    signature = ModelSignature(
        Schema(inputs), Schema([ColSpec("string", "predicted"), ColSpec("double", "confidence")])
    )
    with warnings.catch_warnings(action="ignore"):  # it asks for an input example, which would be the user's data
        save_model(
            str(folder), loader, str(data), [*map(str, code)], signature=signature, pip_requirements=requirements
        )
