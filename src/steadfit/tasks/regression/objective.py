"""What a network minimises for a number to predict."""

from collections.abc import Callable

import numpy as np
from torch import nn

from steadfit.errors import UserError
from steadfit.metrics import Metric, Predictions
from steadfit.schema.run import NetworkRun
from steadfit.tasks.interface import Objective, TargetTransform
from steadfit.weighting import Weights

FOR_CLASSES = ("cross_entropy", "hinge", "squared_error")


def number_objective(
    new_loss: Callable[..., nn.Module], settings: NetworkRun, metric: Metric, target_transform: TargetTransform
) -> Objective:
    """A user's own loss gets the outputs and the transformed targets, both (n, 1)."""
    if settings.loss.name in FOR_CLASSES:
        raise UserError(
            f"`{settings.loss.name}` is for classes. Remove it, and the loss follows the dataset's `metric`."
        )
    decoding = target_transform.decoding
    assert decoding

    def score(raw: np.ndarray, transformed: np.ndarray, weights: Weights) -> float:
        with np.errstate(divide="ignore"):  # a target of zero comes back from minus infinity
            y = decoding.apply(np.log(transformed) if target_transform.loss == "poisson" else transformed)
            outputs = decoding.apply(raw)
        return metric.score(Predictions(y[:, 0], outputs, outputs[:, 0], weights=weights))

    loss = new_loss(target_transform.loss) if settings.loss.name == "by_metric" else new_loss()
    return Objective(loss, None, metric, score, target_transform=target_transform)
