"""Runs a run's saved models over a split, piece by piece, so that memory does not grow with examples × classes."""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import log_softmax
from torch import nn

from steadfit.bundle.trained import predict_logits
from steadfit.errors import UserError
from steadfit.models.classifier import Classifier
from steadfit.report.scores import Answers
from steadfit.schema.processed import SplitName
from steadfit.data.store import Store

PIECE = 1024  # examples


def answer_split(
    run: str,
    classifiers: list[Classifier],
    store: Store,
    split: SplitName,
    on_piece: Callable[[slice, np.ndarray], None] | None = None,
) -> tuple[list[Answers], Answers]:
    """The answers of each model, and of their averaged probabilities. `on_piece` sees (models, examples, classes)."""
    x, labels = store.x(split), store.y(split)
    pieces = []
    for start in range(0, len(labels), PIECE):
        piece = slice(start, start + PIECE)
        logs = np.array([log_probabilities(run, classifier, x[piece]) for classifier in classifiers])
        ensemble = np.logaddexp.reduce(logs, axis=0) - math.log(len(logs))
        pieces.append([Answers.of(labels[piece], model) for model in (*logs, ensemble)])
        if on_piece:
            on_piece(piece, np.exp(logs))
    *models, together = (Answers.join(list(parts)) for parts in zip(*pieces, strict=True))
    return models, together


def log_probabilities(run: str, classifier: Classifier, x: np.ndarray) -> np.ndarray:
    logits = predict_logits(classifier, x)
    if not np.isfinite(logits).all():
        raise UserError(
            f"{run}: the model's output is not a finite number for some examples. "
            "Look for extreme values in the data, or lower `optimizer.lr`."
        )
    return log_softmax(logits.astype(np.float64), axis=1)


def first_layer(classifier: Classifier, shape: tuple[int, ...]) -> np.ndarray | None:
    """The weights that touch the input: (units, height, width, channels) for images, (units, features) for tables.

    None where the first layer does not take the input as it is, which a user's own network is free to do.
    """
    layer = next((layer for layer in classifier.network.modules() if isinstance(layer, nn.Conv2d | nn.Linear)), None)
    if layer is None:
        return None
    weights = layer.weight.detach().numpy()
    if weights.ndim == 4:
        return weights.transpose(0, 2, 3, 1) if len(shape) == 3 and weights.shape[1] in (1, 3) else None
    if weights.shape[1] != math.prod(shape):
        return None
    return weights.reshape(-1, shape[2], *shape[:2]).transpose(0, 2, 3, 1) if len(shape) == 3 else weights
