"""Measures each layer at a few steps of a fit, so that the report can say why a network does not learn."""

import math
from collections import Counter
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

MOST_SAMPLES = 24  # beside the first step and the last
FEWEST_STEPS_APART = 32  # a measured step takes about twice as long as another

# By the name of an activation's function. Below this input it passes nothing on:
DEAD_BELOW = {"relu": 0.0, "relu6": 0.0, "gelu": -3.0, "silu": -6.0}
# And beyond this one, on either side, its slope is under a tenth of its steepest:
SATURATED_BEYOND = {"sigmoid": 4.0, "tanh": 2.0}

Sample = dict[str, Any]  # the fields of a `LayerSample`


def sampled_steps(steps: int) -> set[int]:
    """Their distance is a power of two, so a fit that is later given more steps has measured all that it needs."""
    apart = max(FEWEST_STEPS_APART, 2 ** math.ceil(math.log2(steps / MOST_SAMPLES)))
    return {1, *range(apart, steps, apart), steps}


class LayerWatch(TorchFunctionMode):
    """Inside its `with` block, it sees each call to torch. So it also knows a network that calls `F.relu` itself.

    A layer is a matrix or a bank of filters that is trained. Its units are those of the first activation after it.
    """

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.weights = _named_weights(network)
        self.names = {id(weight): name for name, weight in self.weights.items()}
        self.used: dict[str, None] = {}  # the layers, in the order of their first use
        self.latest: str | None = None  # the layer whose activation is still to come
        self.alive: dict[str, Tensor] = {}  # for each unit, whether any example got through it
        self.saturated: dict[str, Tensor] = {}

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for argument in args:
            if id(argument) in self.names:
                self.latest = self.names[id(argument)]
                self.used[self.latest] = None
        name = getattr(function, "__name__", "").rstrip("_")
        if self.latest and args and (name in DEAD_BELOW or name in SATURATED_BEYOND):
            self._note_activation(self.latest, name, args[0].detach())
            self.latest = None
        return function(*args, **kwargs or {})

    def _note_activation(self, layer: str, activation: str, x: Tensor) -> None:
        if activation in SATURATED_BEYOND:
            self.saturated[layer] = (x.abs() > SATURATED_BEYOND[activation]).float().mean()
        elif x.ndim > 1 and x.numel():
            units = x.ndim - 1 if self.weights[layer].ndim == 2 else 1  # a convolution's channels come second
            alive = x.amax([axis for axis in range(x.ndim) if axis != units]) > DEAD_BELOW[activation]
            earlier = self.alive.get(layer, alive)  # from another part of the batch
            self.alive[layer] = alive | earlier if earlier.shape == alive.shape else alive

    def around(self, update: Callable[[], None]) -> Sample:
        """Calls `update`, which changes the weights by their gradients. Returns each layer's figures."""
        names = [*self.used | dict.fromkeys(self.weights)]
        weights = [self.weights[name].detach() for name in names]
        gradients = [self.weights[name].grad for name in names]
        gradient_norms = [None if gradient is None else _rounded(gradient.norm()) for gradient in gradients]
        before = [weight.clone() for weight in weights]
        update()
        norms = [weight.norm() for weight in weights]
        changes = [old.sub_(new).norm() for old, new in zip(before, weights, strict=True)]
        sample = {
            "layers": names,
            "gradient_norm": gradient_norms,
            "weight_norm": [*map(_rounded, norms)],
            "update_size": [_rounded(change / (norm + 1e-30)) for change, norm in zip(changes, norms, strict=True)],
            "dead": [_rounded((~self.alive[name]).float().mean()) if name in self.alive else None for name in names],
            "saturated": [_rounded(self.saturated[name]) if name in self.saturated else None for name in names],
        }
        self.latest, self.used, self.alive, self.saturated = None, {}, {}, {}
        return sample


def _named_weights(network: nn.Module) -> dict[str, nn.Parameter]:
    """A layer that has only a number in its `nn.Sequential` is named by its kind, as in `linear-2`."""
    weights, counts = {}, Counter[str]()
    for path, weight in network.named_parameters():
        if weight.requires_grad and weight.ndim > 1 and "weight" in path:
            name = path.removesuffix(".weight")
            if name.isdigit():
                kind = type(network.get_submodule(name)).__name__.lower()
                counts[kind] += 1
                name = f"{kind}-{counts[kind]}"
            weights[name] = weight
    return weights


def _rounded(value: Tensor) -> float:
    """To three digits. One that has overflowed stands as a huge number, since JSON has no infinity."""
    number = value.item()
    return float(f"{number:.3g}") if math.isfinite(number) else 1e38
