"""What the rest of steadfit knows of a model, whatever its kind; and the two models that are made of others."""

from dataclasses import dataclass
from typing import Protocol, cast

import numpy as np
from scipy.special import log_softmax, logsumexp

from steadfit.models.dense_arrays import DenseArrays
from steadfit.models.logistic import Logistic
from steadfit.models.probe import Extractor, Probe
from steadfit.models.trees import Trees, from_dense_leaves
from steadfit.schema.model import ModelSpec
from steadfit.schema.network import DENSE

Arrays = dict[str, np.ndarray]

CALIBRATION = "calibration/"  # the prefix of those arrays


class Model(Protocol):
    def logits(self, x: np.ndarray) -> np.ndarray:
        """(n, classes), for uint8 images (n, height, width, channels) or encoded rows (n, features)."""

    def first_layer(self) -> np.ndarray | None:
        """The weights that touch the input, if any: (units, height, width, channels) or (units, features)."""


class ImageModel(Model, Protocol):
    def logits_and_features(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The features, (n, width), are what the last layer weighs."""


@dataclass(frozen=True)
class Calibrated:
    """Its probabilities mean frequencies."""

    model: Model
    scale: np.ndarray  # one over the temperature
    shift: np.ndarray  # by class. It undoes any class weights.

    def logits(self, x: np.ndarray) -> np.ndarray:
        return (self.model.logits(x).astype(float) + self.shift) * self.scale

    def logits_and_features(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        logits, features = cast(ImageModel, self.model).logits_and_features(x)
        return (logits.astype(float) + self.shift) * self.scale, features

    def first_layer(self) -> np.ndarray | None:
        return self.model.first_layer()


@dataclass(frozen=True)
class Blend:
    """A weighted mean of its members' probabilities."""

    members: list[Model]
    weights: np.ndarray

    def logits(self, x: np.ndarray) -> np.ndarray:
        return mix(np.array([log_softmax(member.logits(x), axis=1) for member in self.members]), self.weights)

    def first_layer(self) -> None:
        return None


def mix(log_probs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Of log-probabilities (members, n, classes)."""
    return logsumexp(log_probs, axis=0, b=weights[:, None, None])


def load_model(
    spec: ModelSpec,
    shape: tuple[int, ...],
    num_classes: int,
    arrays: Arrays,
    extractor: Extractor | None = None,
    device: str = "cpu",
) -> Model:
    """A saved model, ready to answer. `shape` is that of one example. A probe needs its run's `extractor`."""
    if calibration := under(CALIBRATION, arrays):
        own = {name: array for name, array in arrays.items() if not name.startswith(CALIBRATION)}
        return Calibrated(
            load_model(spec, shape, num_classes, own, extractor, device), calibration["scale"], calibration["shift"]
        )
    match spec.kind:
        case "logistic":
            return Logistic(**arrays)
        case "probe" if extractor:
            return Probe(extractor, Logistic(**arrays))
        case "forest" | "boosting":
            arrays = arrays if "sizes" in arrays else from_dense_leaves(arrays, spec.kind == "forest", num_classes)
            return Trees(spec.kind == "forest", num_classes, **arrays)
        case "blend":
            used = np.flatnonzero(weights := arrays["weights"])  # a member with no weight is not saved
            parts = [(spec.members[index], under(f"{spec.members[index].kind}/", arrays)) for index in used]
            return Blend([load_model(member, shape, num_classes, own) for member, own in parts], weights[used])
    if spec.target == DENSE and not spec.image_size:
        return DenseArrays(spec, shape, num_classes, arrays)
    from steadfit.models.gpu import placed  # torch takes seconds to import
    from steadfit.models.network import load_network

    return placed(load_network(spec, shape, num_classes, arrays), device)


def learnt_values(arrays: Arrays) -> int:
    """The weights of a logistic regression, or the cuts and leaves of trees."""
    return sum(arrays[name].size for name in ("weights", "bias", "threshold", "values") if name in arrays)


def under(prefix: str, arrays: Arrays) -> Arrays:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def prefixed(prefix: str, arrays: Arrays) -> Arrays:
    return {prefix + name: array for name, array in arrays.items()}
