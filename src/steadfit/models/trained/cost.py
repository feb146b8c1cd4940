"""What a model costs to keep and to ask: its size, and the time that it takes to answer."""

import time
from statistics import median

import numpy as np

from steadfit.inputs.batch import Batch, under, without
from steadfit.models.probe import TRAINING_ANSWERS
from steadfit.models.trained.predictor import Predictor
from steadfit.models.trained.weights import REFIT, SEEN
from steadfit.schema.model import AnswerTimes

MANY = 1000
ENOUGH_SECONDS = 0.15  # a slow model's time for MANY examples is scaled up from a batch that takes this long


def megabytes(predictor: Predictor) -> float:
    """Returns the size of the arrays that give its answers, over all folds."""
    fits = [predictor.weights.of_fit(predictor.manifest.best_seed, fold) for fold in range(len(predictor.folds))]
    used = [without((TRAINING_ANSWERS, SEEN), predictor.shared)]
    used += [without(REFIT, arrays) | under(REFIT, arrays) for arrays in fits]
    return sum(array.nbytes for arrays in used for array in arrays.values()) / 1e6


def answer_times(predictor: Predictor, examples: Batch) -> AnswerTimes:
    """Times it on examples that are read already. It must have no cache of features, which would answer for it."""
    taken = 0

    def seconds(count: int) -> float:
        nonlocal taken
        batch = examples.take(np.arange(taken, taken + count) % len(examples), axis=0)
        taken += count  # a frozen network remembers its last batch
        began = time.perf_counter()
        predictor.answers(batch)
        return time.perf_counter() - began

    seconds(1)  # the first answer builds the network
    one = median(seconds(1) for _ in range(3))
    # A frozen network also answers an example only once in a batch.
    most = min(MANY, max(1, len(examples) // 2)) if predictor.extractor or any(predictor.frozen) else MANY
    count, many = 1, one
    while count < most and (many < ENOUGH_SECONDS or many < 2 * one):
        count = min(most, 10 * count)
        many = seconds(count)
    each = max(0, many - one) / max(1, count - 1)
    return AnswerTimes(one_ms=1000 * one, thousand_ms=1000 * (one + (MANY - 1) * (each or many / count)))
