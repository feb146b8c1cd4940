"""Opens a model and leaves the caller's imports and random numbers as they were, so that several can be open."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from steadfit.errors import UserError
from steadfit.inputs.batch import under, without
from steadfit.models import network
from steadfit.models.calibration import CALIBRATION, INTERVALS
from steadfit.models.trained.loader import read_manifest
from steadfit.models.trained.predictor import needs_torch
from steadfit.models.trained.served import Served
from steadfit.models.trained.weights import DECISION
from steadfit.networks import user_code
from steadfit.networks.without_torch import ONNX

if TYPE_CHECKING:
    from steadfit.networks.torch_model import TorchModel


def open_model(folder: Path) -> Served:
    manifest = read_manifest(folder)
    with ExitStack() as stack:
        if needs_torch(manifest):
            import torch

            stack.enter_context(torch.random.fork_rng(devices=[]))  # a new layer draws random weights
        if any(spec.code_hash for spec in manifest.specs):
            stack.enter_context(_networks_of(folder.resolve().parent.parent))
        served = Served(folder)
        for extractor in filter(None, (served.extractor, *served.frozen)):
            _ = extractor.network  # it is built on first use
        return served


def open_network(served: Served, fold: int) -> "TorchModel":
    """Builds the network of one fold in torch, even where NumPy gives the model's answers."""
    manifest = served.manifest
    if fold not in range(len(served.folds)):
        raise UserError(f"`fold` must be from 0 to {len(served.folds) - 1}, and not {fold!r}.")
    spec, arrays = manifest.model_of(fold), served.weights.of_fit(manifest.best_seed, fold)
    if spec.members:
        spec, arrays = spec.members[0], under(f"{spec.members[0].kind}/", arrays)
    if spec.kind != network.KIND.name:
        raise UserError(f"This model is a `{spec.kind}`, so it has trained no network.")
    arrays = without((DECISION, CALIBRATION, INTERVALS), arrays)
    if not arrays:
        raise UserError("Validation gave this fold's network no weight in the blend, so it was not saved.")
    if ONNX in arrays:
        raise UserError("An export holds its network as ONNX. Load the model that it was made from.")

    import torch

    from steadfit.networks.building import load_network

    with torch.random.fork_rng(devices=[]), _networks_of(served.folder.resolve().parent.parent):
        return load_network(spec, manifest.inputs[fold].shape, served.task.width, arrays)


@contextmanager
def _networks_of(project: Path) -> Iterator[None]:
    """Looks for `networks/` in that project first. The caller may have imported another package of that name."""

    def take_modules() -> dict[str, Any]:
        return {name: sys.modules.pop(name) for name in [*sys.modules] if name.split(".")[0] == user_code.PACKAGE}

    path, modules = sys.path[:], take_modules()
    sys.path.insert(0, str(project))
    try:
        yield
    finally:
        take_modules()
        sys.modules.update(modules)
        sys.path[:] = path
