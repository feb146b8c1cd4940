"""Builds the network that a run's settings or a saved model name."""

import pkgutil
import re
import sys
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from torch import nn

from steadfit import paths
from steadfit.errors import UserError
from steadfit.inputs.batch import Arrays
from steadfit.networks.pretrained import Backbone
from steadfit.networks.torch_model import TorchModel
from steadfit.networks.user_code import is_user_code, module_of, user_code_folder, user_code_hash
from steadfit.schema.inputs import is_image
from steadfit.schema.model import ModelSpec, unbuildable
from steadfit.schema.network import DENSE, MOVED_MODULES


def published_backbone(spec: ModelSpec, shape: tuple[int, ...]) -> Arrays:
    """Returns the backbone's published weights, which are downloaded if need be."""
    backbone = _backbone(spec, shape)
    backbone.load_published()
    return {name: tensor.contiguous().numpy() for name, tensor in backbone.state_dict().items()}


def frozen_backbone(spec: ModelSpec, shape: tuple[int, ...], arrays: Arrays) -> TorchModel:
    """Returns the backbone with these weights, as a model whose outputs are features."""
    backbone = _backbone(spec, shape)
    backbone.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})
    model = TorchModel(backbone, shape, mirror=False, size=spec.image_size)
    model.deviation.fill_(255)
    return model.eval()


def _backbone(spec: ModelSpec, shape: tuple[int, ...]) -> Backbone:
    return Backbone(spec.arguments["backbone"], spec.image_size or (shape[0], shape[1]))


def build_network(spec: ModelSpec, shape: tuple[int, ...], width: int) -> TorchModel:
    input_shape = (shape[2], *(spec.image_size or shape[:2])) if is_image(shape) else shape
    cls = locate(spec.target)
    if not (isinstance(cls, type) and issubclass(cls, nn.Module)):  # a saved model must not call just anything
        raise UserError(f"{spec.target} is not a subclass of torch.nn.Module.")
    network = bind(spec.target, spec.arguments)(input_shape=input_shape, num_classes=width)
    if spec.target == DENSE:
        network.is_single_label = spec.is_single_label
    return TorchModel(network, shape, spec.mirror, spec.image_size, spec.shifts)


def load_network(spec: ModelSpec, shape: tuple[int, ...], width: int, arrays: Arrays) -> TorchModel:
    """Returns the saved network, in float32 on the CPU."""
    if is_user_code(spec.target) and spec.code_hash != user_code_hash(spec.target):
        raise UserError(
            f"The code of {spec.target} has changed since this model was trained, so its answers could differ. "
            "Undo the edit, or run `dvc repro` to train it again."
        )
    if not _may_import(spec.target):
        raise UserError(
            f"This model needs the class {spec.target}, and importing that would run its code. "
            f"If you trust it, use the model in a project whose {paths.PARAMS} names that `_target_`."
        )
    try:
        model = build_network(spec, shape, width)
    except (TypeError, ValueError) as error:
        raise unbuildable(spec, error) from None
    model.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})
    return model.eval()


def _may_import(target: str) -> bool:
    """Models get passed around, so one may name only steadfit's code, code that is loaded already, or the project's."""
    module = module_of(target)
    if target.startswith("steadfit.") or is_user_code(target) or module in sys.modules:
        return True
    settings = [*Path().glob(paths.PARAMS.name), *paths.CONF.rglob("*.yaml")]
    return any(target in re.findall(r"[\w.]+", path.read_text("utf-8", "replace")) for path in settings if module)


def bind(target: str, arguments: dict[str, Any]) -> partial[Any]:
    """Returns a `_target_` with its settings bound. The caller adds what comes from the data."""
    return partial(locate(target), **arguments)


def locate(target: str) -> Any:
    if is_user_code(target):
        user_code_folder()
        for earlier, present in MOVED_MODULES.items():  # which the code of a saved model may import
            sys.modules.setdefault(earlier, import_module(present))
    try:
        if is_user_code(target):
            import_module(module_of(target))  # `resolve_name` would hide why that fails
        return pkgutil.resolve_name(target)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"The `_target_` {target} cannot be imported: {error}") from None
