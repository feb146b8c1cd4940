"""Ridge regression with exact held-out answers: each row's is that of a fit without the row's unit.

A unit is a group, or a set of equal texts. The targets `y` are centred, and (rows, outputs).
"""

import numpy as np

from steadfit.imports import scipy

BLOCK = 7000  # rows that are solved together. Time grows with its square for each row.
SAMPLE = 1000  # rows that choose the penalty
PENALTIES = np.array([1, 2, 4, 8, 16, 64, 256])  # times the least


def blocks(units: np.ndarray) -> list[np.ndarray]:
    """Random parts of about equal size. A unit is cut only where a part ends."""
    order = np.argsort(np.random.default_rng(0).permutation(units.max() + 1)[units], kind="stable")
    return np.array_split(order, -(-len(units) // BLOCK))


def sample(units: np.ndarray) -> np.ndarray:
    """Random rows, from as many units as there can be."""
    import pandas as pd  # which `configure` does without

    order = np.random.default_rng(0).permutation(len(units))
    turns = pd.Series(order).groupby(units[order]).cumcount()
    return order[np.argsort(turns, kind="stable")][: min(SAMPLE, max(units.max() + 1, 50))]


def survey(kernel: np.ndarray, y: np.ndarray, least: float, components: int) -> tuple[float, np.ndarray]:
    """From a sample: the best penalty, and the weights of its rows in each of the first principal components."""
    values, vectors = np.linalg.eigh(kernel.astype(float))
    inverses, projected = 1 / (values.clip(min=0) + least * PENALTIES[:, None]), vectors.T @ y
    errors = [np.square((vectors * own) @ projected / (vectors**2 @ own)[:, None]).sum() for own in inverses]
    leading = (vectors * (values > 1e-3) / np.sqrt(values.clip(min=1e-3)))[:, ::-1][:, :components]
    return float(least * PENALTIES[np.argmin(errors)]), np.pad(leading, ((0, 0), (0, components - leading.shape[1])))


def solve_dual(kernel: np.ndarray, y: np.ndarray, units: np.ndarray, penalty: float) -> tuple[np.ndarray, np.ndarray]:
    """The rows' weights, and how far each held-out answer lies from the fitted one. It overwrites `kernel`."""
    kernel[np.diag_indices(len(y))] += penalty
    root = inverse_root(kernel)
    weights = root.T @ (root @ y)
    return weights, penalty * weights - divided(root.T, weights, units, 0)


def inverse_root(matrix: np.ndarray) -> np.ndarray:
    """R, such that R.T @ R is the inverse of this positive definite matrix, which it overwrites."""
    lower = scipy.linalg.cholesky(matrix.T, lower=True, overwrite_a=True, check_finite=False)
    return scipy.linalg.get_lapack_funcs("trtri", [lower])(lower, lower=True, overwrite_c=True)[0]


def divided(vectors: np.ndarray, values: np.ndarray, units: np.ndarray, ones: int) -> np.ndarray:
    """Each unit's `values`, divided by its block of the matrix `ones` × I - `vectors` @ `vectors`.T, up to the sign."""
    import pandas as pd

    found = values / np.abs(ones - np.einsum("ij,ij->i", vectors, vectors))[:, None]
    for rows in pd.Series(units).groupby(units).indices.values():
        if len(rows) > 1:
            block = (own := vectors[rows]) @ own.T
            found[rows] = np.linalg.solve(np.eye(len(rows)) - block if ones else block, values[rows])
    return found
