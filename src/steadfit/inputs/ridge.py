"""Ridge regression with exact held-out answers: each row's is that of a fit without the row's unit.

A unit is a group, or a set of equal texts. The targets `y` are centred, and (rows, outputs).
"""

import numpy as np

from steadfit.imports import scipy
from steadfit.weighting import Weights, with_mean_one

BLOCK = 7000  # rows that are solved together. Time grows with its square for each row.
SAMPLE = 1000  # rows that choose the penalty
PENALTIES = np.array([1, 2, 4, 8, 16, 64, 256])  # multiples of the smallest penalty


def row_factors(weights: Weights, count: int) -> np.ndarray:
    """(rows, 1). Multiplying each row's features and targets by its factor makes it count as much as its weight."""
    return np.sqrt(with_mean_one(weights, count), dtype=np.float32)[:, None]


def blocks(units: np.ndarray) -> list[np.ndarray]:
    """Random parts of about equal size. A unit is cut only where a part ends."""
    order = np.argsort(np.random.default_rng(0).permutation(units.max() + 1)[units], kind="stable")
    return np.array_split(order, -(-len(units) // BLOCK))


def sample(units: np.ndarray) -> np.ndarray:
    """Random rows, from as many different units as possible."""
    import pandas as pd  # which `configure` does without

    order = np.random.default_rng(0).permutation(len(units))
    turns = pd.Series(order).groupby(units[order]).cumcount()
    return order[np.argsort(turns, kind="stable")][: min(SAMPLE, max(units.max() + 1, 50))]


def tune(kernel: np.ndarray, y: np.ndarray, least: float, components: int) -> tuple[float, np.ndarray]:
    """Returns the best penalty by leave-one-out error, and the rows' weights in the first principal components."""
    values, vectors = np.linalg.eigh(kernel.astype(float))
    inverses, projected = 1 / (values.clip(min=0) + least * PENALTIES[:, None]), vectors.T @ y
    errors = [
        np.square((vectors * inverse) @ projected / (vectors**2 @ inverse)[:, None]).sum() for inverse in inverses
    ]
    leading = (vectors * (values > 1e-3) / np.sqrt(values.clip(min=1e-3)))[:, ::-1][:, :components]
    return float(least * PENALTIES[np.argmin(errors)]), np.pad(leading, ((0, 0), (0, components - leading.shape[1])))


def solve_dual(kernel: np.ndarray, y: np.ndarray, units: np.ndarray, penalty: float) -> tuple[np.ndarray, np.ndarray]:
    """The rows' weights, and how far each held-out answer lies from the fitted one. It overwrites `kernel`."""
    kernel[np.diag_indices(len(y))] += penalty
    root = inverse_root(kernel)
    weights = root.T @ (root @ y)
    return weights, penalty * weights - solve_blocks(root.T, weights, units, from_identity=False)


def inverse_root(matrix: np.ndarray) -> np.ndarray:
    """R, such that R.T @ R is the inverse of this positive definite matrix, which it overwrites."""
    lower = scipy.linalg.cholesky(matrix.T, lower=True, overwrite_a=True, check_finite=False)
    return scipy.linalg.get_lapack_funcs("trtri", [lower])(lower, lower=True, overwrite_c=True)[0]


def solve_blocks(vectors: np.ndarray, values: np.ndarray, units: np.ndarray, from_identity: bool) -> np.ndarray:
    """Solves each unit's `values` against its diagonal block of V @ V.T, or of I - V @ V.T, where V is `vectors`.

    This turns a fit's residuals into those of a fit without the unit.
    """
    import pandas as pd

    diagonal = np.einsum("ij,ij->i", vectors, vectors)
    solved = values / np.abs(1 - diagonal if from_identity else diagonal)[:, None]
    for rows in pd.Series(units).groupby(units).indices.values():
        if len(rows) > 1:
            unit = vectors[rows]
            block = np.eye(len(rows)) - unit @ unit.T if from_identity else unit @ unit.T
            solved[rows] = np.linalg.solve(block, values[rows])
    return solved
