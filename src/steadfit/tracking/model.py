"""Wraps a bundle as an MLflow model. It brings steadfit's source along, and holds no pickle."""

from importlib.metadata import version
from pathlib import Path

from steadfit.bundle.manifest import read_manifest
from steadfit.own_code import own_folder
from steadfit.schema.inputs import TableInput
from steadfit.tracking.pyfunc import save_pyfunc

PACKAGE = Path(__file__).parents[1]
REQUIREMENTS = "hydra-core numpy pandas pillow pillow-heif pyarrow pydantic ruamel.yaml safetensors scipy torch"


def save_mlflow_model(bundle: Path, folder: Path) -> None:
    manifest = read_manifest(bundle)
    settings = manifest.settings
    requirements = [f"{name}=={version(name).split('+')[0]}" for name in REQUIREMENTS.split()]
    save_pyfunc(
        folder,
        loader="steadfit.bundle.served",
        data=bundle,
        columns=manifest.input.column_names if isinstance(manifest.input, TableInput) else None,
        code=[PACKAGE, *([own_folder()] if "model" in settings.own_code else [])],
        requirements=requirements + (["timm"] if settings.model.name == "pretrained" else []),
    )
