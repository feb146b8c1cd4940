"""Chooses the weights of a blend on validation."""

from collections.abc import Callable

import numpy as np

EXAMPLES_PER_PICK, MAX_PICKS = 10, 100  # so many validation examples earn a blend's best member one more share


def greedy_weights(shares: list[int], examples: int, losses: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Caruana's greedy selection, from a fixed start, since a small validation set could not choose alone.

    `losses` takes the shares so far, and gives the blend's loss with one more share for each member in turn.
    """
    picks = np.array(shares, float)
    for _ in range(min(-(-examples // EXAMPLES_PER_PICK), MAX_PICKS)):
        picks[losses(picks).argmin()] += 1
    return picks / picks.sum()
