"""A category's effect on a number to predict: one input that tells hundreds of categories apart."""

import numpy as np
import pandas as pd

FEWEST, MOST = 15, 2000  # categories. With fewer, a 0 or 1 for each does as well.
PARTS = 10


def fit_effects(values: pd.Series, y: np.ndarray, allowed: pd.Index) -> dict[str, float]:
    """The mean of each category's standardised targets, shrunk towards 0 as far as chance could explain it."""
    effects = _shrunk_means(values, y)
    return (
        {str(name): float(f"{effects[name]:.6g}") for name in sorted(allowed[:MOST])} if len(allowed) >= FEWEST else {}
    )


def held_out_effects(values: pd.Series, y: np.ndarray, known: list[str]) -> np.ndarray:
    """For the training rows. A row's own target must not count, or the model would trust the effects too much."""
    parts, found = np.random.default_rng(0).permutation(len(y)) % PARTS, np.zeros(len(y))
    for own in (parts == part for part in range(PARTS)):
        effects = _shrunk_means(values[~own], y[~own]).reindex(known)
        found[own] = effects.reindex(values[own].tolist()).fillna(0)
    return found


def _shrunk_means(values: pd.Series, y: np.ndarray) -> pd.Series:
    scaled = np.log(y + y.mean() / 10) if y.min() >= 0 and y.any() else y  # so that a few large ones decide less
    scaled = pd.Series((scaled - scaled.mean()) / (scaled.std() or 1))
    groups = scaled.groupby(values.array, observed=True)
    counts, means = groups.size(), groups.mean()
    within = float(np.square(scaled - groups.transform("mean")).sum()) / max(len(y) - len(counts), 1)
    effects = means * counts / (counts + np.clip(within / max(1 - within, 1e-3), 1, 100))
    return effects.set_axis(effects.index.astype("str"))
