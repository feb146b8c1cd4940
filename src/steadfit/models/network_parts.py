"""The parts around a network that a run names by `_target_`. Each is tried before any training, and by `check`."""

import io
import pickle
from functools import partial
from typing import Any

import torch
from pytorch_lightning import Callback
from torch import Tensor, nn

from steadfit.errors import SettingError, at, reported_as
from steadfit.networks.augment import mixup
from steadfit.networks.building import bind, locate
from steadfit.networks.callbacks import refuse_replaced, refuse_wrong_hooks
from steadfit.networks.checkpoint import PLAIN_VALUES, read_checkpoint
from steadfit.networks.learning_rate import learning_rate
from steadfit.networks.loop_settings import Transform
from steadfit.schema.run import Component, NetworkRun, Plugin, flatten
from steadfit.tasks.interface import Objective

TRIAL_STEPS = 3


class Parts:
    def __init__(self, settings: NetworkRun) -> None:
        self.settings = settings
        self.new_loss = _bound("loss", settings.loss)
        self.optimizer = _bound("optimizer", settings.optimizer)
        self.schedule = _bound("schedule", settings.schedule)

    def new_callbacks(self) -> list[Callback]:
        return [_bound(f"callbacks.{place}", each)() for place, each in enumerate(self.settings.callbacks)]

    def new_transform(self) -> Transform | None:
        """A class is made with the settings. A function gets them at each call."""
        if self.settings.transform is None:
            return None
        bound = _bound("transform", self.settings.transform)
        return bound() if isinstance(bound.func, type) else bound

    def try_callbacks(self) -> None:
        for place, entry in enumerate(self.settings.callbacks):
            key = f"callbacks.{place}"
            with at(key):
                refuse_replaced(locate(entry.target))
            with reported_as(key):
                callback = _bound(key, entry)()
            with at(key):
                refuse_wrong_hooks(callback)
                _refuse_unsafe_state(callback)

    def try_optimizer(self, weights: list[nn.Parameter], steps: int, per_epoch: int) -> None:
        """Takes a few steps, which change these weights."""
        with reported_as("optimizer"):
            optimizer = self.optimizer(weights)
            if not isinstance(optimizer, torch.optim.Optimizer):
                raise TypeError("it has to give a `torch.optim.Optimizer`.")
        with reported_as("schedule"):
            rate = learning_rate(self.schedule, optimizer, steps, per_epoch)
        for step in range(min(TRIAL_STEPS, steps)):
            with reported_as("schedule"):
                rate.before_step(step)
            with reported_as("optimizer"):
                for weight in weights:
                    weight.grad = torch.ones_like(weight)
                optimizer.step()
            with reported_as("schedule"):
                rate.after_step(step + 1)
                rate.after_validation(1.0, 0.0)
        for key, part in (("optimizer", optimizer), ("schedule", rate)):
            with at(key):
                _refuse_unsafe_state(part)

    def try_loss(self, objective: Objective, y: Tensor, width: int, x: Tensor) -> None:
        """Tries it on these targets as they are, and as any transform and mixup leave them. `x` has their inputs."""
        with reported_as("loss"):
            _try_backward(objective.loss, y, width)
        with reported_as("transform"):
            transform = self.new_transform()
            if transform:
                result = transform(x.clone(), y.clone())
                if not (isinstance(result, tuple | list) and [*map(torch.is_tensor, result)] == [True, True]):
                    raise TypeError("it has to return two tensors, the inputs and the targets.")
                y = result[1]
                _try_backward(objective.loss, y, width)
        if self.settings.augment.mixup:
            with reported_as(
                "augment.mixup", "It gives the loss blended targets, which for classes are probabilities."
            ):
                _try_backward(objective.loss, mixup(y.float(), objective.as_floats(y), 1, seed=0)[1], width)


def _try_backward(loss: nn.Module, y: Tensor, width: int) -> None:
    if not isinstance(loss, nn.Module):
        raise TypeError("it has to be a `torch.nn.Module`.")
    value = loss(torch.zeros(len(y), width, requires_grad=True), y)
    if not (torch.is_tensor(value) and value.ndim == 0):
        raise ValueError("the loss has to return one number, the mean over the batch.")
    value.backward()


def _bound(key: str, block: Component | Plugin) -> partial[Any]:
    """Returns the block's `_target_` with its settings bound. Hydra makes any setting that has a `_target_` itself."""
    arguments = block.arguments
    inner = [target for name, target in flatten(arguments, lists=True).items() if name.endswith("._target_")]
    with at(key):
        for target in inner:
            locate(target)  # which makes networks/ importable, and says plainly if it fails
        if inner:
            arguments = _instantiated(arguments)
        return bind(block.target, arguments)


def _instantiated(arguments: dict[str, Any]) -> dict[str, Any]:
    from hydra.errors import InstantiationException
    from hydra.utils import instantiate

    if isinstance(arguments.get("schedulers"), list):  # they need the optimizer, which comes later
        arguments = arguments | {"schedulers": [each | {"_partial_": True} for each in arguments["schedulers"]]}
    try:
        return instantiate(arguments, _convert_="all")
    except InstantiationException as error:
        raise SettingError(f"does not work as set: {error.__cause__ or error}") from None


def _refuse_unsafe_state(part: Any) -> None:
    file = io.BytesIO()
    try:
        torch.save(part.state_dict(), file)
        read_checkpoint(io.BytesIO(file.getvalue()))
    except (pickle.PickleError, AttributeError, TypeError):
        raise SettingError(f"could not resume: its `state_dict` may hold only {PLAIN_VALUES}.") from None
