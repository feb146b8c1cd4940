"""From logits to probabilities. SciPy has these too, but takes ten times as long on one example."""

from typing import Any

import numpy as np


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def log_mean(log_values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Returns the logarithm of the weighted mean of `exp(log_values)` over the first axis, without overflow."""
    largest = log_values.max(axis=0)
    return largest + np.log(np.einsum("i,i...", weights, np.exp(log_values - largest)))


def sigmoid(logits: Any) -> Any:
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-logits))
