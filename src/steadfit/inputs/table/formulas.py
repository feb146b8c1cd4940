"""Tells whether a few columns give away a number to predict. Pass the training rows only."""

import numpy as np
import pandas as pd

UNEXPLAINED = 0.002  # of the target's variance. Honest inputs leave more.
MOST_TERMS, ROWS_PER_TERM = 12, 10
SAMPLE_ROWS = 4000


def giveaways(frame: pd.DataFrame, y: np.ndarray) -> list[list[str]]:
    """Each set is a column that is a function of the target, or some that add up or multiply to it."""
    step = len(y) // SAMPLE_ROWS + 1
    frame, y = frame.iloc[::step], y[::step]
    if len(y) < 2 * ROWS_PER_TERM or not np.ptp(y):
        return []
    alone = [str(name) for name, values in frame.items() if _follows(values, y)]
    numbers = frame.drop(columns=alone).select_dtypes("number")
    found = _terms(numbers.fillna(0), y)
    if not found and (kept := y > 0).mean() > 0.9:
        positive = numbers[kept].loc[:, (numbers[kept] > 0).all()]
        found = _terms(positive.apply(np.log), np.log(y[kept]))
    return [[name] for name in alone] + [found] * bool(found)


def _follows(values: pd.Series, y: np.ndarray) -> bool:
    """Whether numbers rank the rows as the target does, or a category is a narrow range of it."""
    rows = pd.DataFrame({"value": values.array, "y": y}).dropna()
    if len(rows) < max(2 * ROWS_PER_TERM, len(y) / 2) or rows.nunique().min() < 2:
        return False
    ranks = rows["y"].rank()
    if values.dtype != "category" and rows["value"].rank().corr(ranks) ** 2 > 1 - UNEXPLAINED:
        return True
    ends = rows.groupby("value", observed=True)["y"].agg(["min", "max"]).sort_values(["min", "max"]).to_numpy()
    return bool(3 <= len(ends) <= len(rows) / 5 and (ends[1:, 0] >= ends[:-1, 1]).all())


def _terms(numbers: pd.DataFrame, y: np.ndarray) -> list[str]:
    """The few columns whose weighted sum is the target, if there are any. They are picked one at a time, and pruned."""
    numbers = numbers.loc[:, numbers.nunique() > 1].clip(-1e100, 1e100)
    x, y = ((numbers - numbers.mean()) / numbers.std()).to_numpy(), (y - y.mean()) / (y.std() or np.inf)

    def unexplained(columns: list[int]) -> float:
        return float(np.var(y - x[:, columns] @ np.linalg.lstsq(x[:, columns], y)[0]))

    chosen, rest, left = [], x.copy(), y.copy()
    for _ in range(min(MOST_TERMS, len(y) // ROWS_PER_TERM, x.shape[1])):
        sizes = np.square(rest).sum(axis=0).clip(min=1e-6)
        chosen.append(best := int((np.square(left @ rest) / sizes).argmax()))
        direction = rest[:, best] / sizes[best] ** 0.5
        left, rest = left - direction * (direction @ left), rest - np.outer(direction, direction @ rest)
    if not chosen or not y.any() or (least := unexplained(chosen)) > UNEXPLAINED:
        return []
    for column in chosen[::-1]:
        fewer = [own for own in chosen if own != column]
        if fewer and unexplained(fewer) <= max(2 * least, 1e-9):
            chosen = fewer
    return numbers.columns[sorted({*chosen})].tolist()
