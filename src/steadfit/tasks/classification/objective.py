"""What a network minimises for one class for each example, with class weights and label smoothing."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from steadfit.metrics import Metric, Predictions
from steadfit.tasks.classification.calibration import offsets_for_metric
from steadfit.tasks.interface import Objective
from steadfit.weighting import Weights


class SmoothedCrossEntropy(nn.Module):
    """Label smoothing towards the classes' shares. Towards even shares, it would make a very rare class seem common."""

    shares: Tensor

    def __init__(self, plain: nn.CrossEntropyLoss, counts: Tensor) -> None:
        super().__init__()
        self.smoothing = plain.label_smoothing
        self.plain = nn.CrossEntropyLoss(plain.weight)
        self.register_buffer("shares", counts / counts.sum())

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        return self.plain(logits, as_probabilities(labels, len(self.shares)).lerp(self.shares, self.smoothing))


def class_objective(
    new_loss: Callable[..., nn.Module],
    metric: Metric,
    counts: np.ndarray,
    positive: int = 1,
    weighted: bool = False,
    smooth_to_shares: bool = False,
) -> Objective:
    """With class weights every class counts alike. One that training lacks counts as if it had one example."""
    sizes = torch.tensor(counts, dtype=torch.float32)
    loss = new_loss(weight=sizes.sum() / (len(sizes) * sizes.clamp(min=1))) if weighted else new_loss()
    if smooth_to_shares and type(loss) is nn.CrossEntropyLoss and loss.label_smoothing:
        loss = SmoothedCrossEntropy(loss, sizes)
    known = np.maximum(counts, 1)
    logit_correction = np.log(known / known.max()) if weighted else np.zeros(len(counts))

    def score(logits: np.ndarray, labels: np.ndarray, weights: Weights) -> float:
        labels = labels.argmax(1) if labels.ndim == 2 else labels  # a student's are all probabilities
        log_probs = torch.from_numpy(logits + logit_correction).log_softmax(1).numpy()
        predicted = (log_probs + offsets_for_metric(metric, counts, labels, log_probs, weights)).argmax(1)
        return metric.score(Predictions(labels, log_probs, predicted, positive, weights))

    return Objective(
        loss,
        _hits,
        metric,
        score,
        logit_correction if weighted else None,
        is_weighted=weighted,
        as_floats=partial(as_probabilities, classes=len(counts)),
        guess=None if weighted else np.log(known),
    )


def as_probabilities(labels: Tensor, classes: int) -> Tensor:
    """Returns (n, classes). After mixup the labels are probabilities already."""
    return labels if labels.is_floating_point() else nn.functional.one_hot(labels, classes).float()


def _hits(logits: Tensor, labels: Tensor) -> Tensor:
    return logits.argmax(1) == (labels.argmax(1) if labels.is_floating_point() else labels)
