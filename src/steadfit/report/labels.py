"""One model's answers for several labels, ready for the macro `labels` in `templates/answers.html`."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from steadfit.inputs.interface import Preview
from steadfit.logits import sigmoid
from steadfit.metrics import Predictions
from steadfit.report.answers import CELL_BYTES, SUSPECT_BYTES, SUSPECTS, Card, fitting, make_card
from steadfit.statistics.intervals import Interval

WITH_CARDS, CARDS = 40, 4  # the labels with the most mistakes; of each kind of mistake
FEW = 10  # examples, below which a label's scores say little


class Label(NamedTuple):
    name: str
    examples: int
    precision: Interval | None  # None if it was never the answer
    recall: Interval | None
    f1: float  # NaN if it is neither true nor answered anywhere
    threshold: float | None  # None if the model does not know it


class Mistakes(NamedTuple):
    name: str
    missed: int
    false_alarms: int
    misses: list[Card]  # the surest first
    alarms: list[Card]


class Labels(NamedTuple):
    scored: list[Label]  # the weakest first
    rare: list[Label]
    mistakes: list[Mistakes]


def describe_labels(
    names: Sequence[str],
    own: Predictions,
    thresholds: np.ndarray,
    rates: list[dict[str, Interval]],
    example: Callable[[int], Preview],
    left_out: Collection[str] = (),
) -> Labels:
    y, predicted = own.targets.astype(bool), own.predicted.astype(bool)
    sizes, missed, alarms = (part.sum(axis=0) for part in (y, y & ~predicted, predicted & ~y))
    with np.errstate(invalid="ignore"):
        f1 = 1 - (missed + alarms) / (sizes + predicted.sum(axis=0))
    labels = [
        Label(names[n], int(sizes[n]), *map(rates[n].get, ("precision", "recall")), f1[n], cut)  # type: ignore[call-arg]
        for n in np.argsort(f1, kind="stable")
        for cut in [thresholds[n] if n < len(thresholds) else None]
    ]

    def surest(label: int, is_true: bool) -> np.ndarray:
        wrong = np.flatnonzero((y[:, label] == is_true) & (predicted[:, label] != is_true))
        return wrong[np.argsort(own.outputs[wrong, label] * (1 if is_true else -1), kind="stable")[:CARDS]]

    worst = [n for n in np.argsort(-(missed + alarms), kind="stable")[:WITH_CARDS] if missed[n] + alarms[n]]
    queue = sorted(
        (turn, place, side, row)
        for place, n in enumerate(worst)
        for side in (True, False)
        for turn, row in enumerate(surest(n, side))
    )
    made = (
        _card(
            example(row), names, y[row], worst[place], sigmoid(own.outputs[row, worst[place]]), left_out, predicted[row]
        )
        for _, place, _, row in queue
    )
    mistakes = [Mistakes(names[n], int(missed[n]), int(alarms[n]), [], []) for n in worst]
    for (_, place, side, _), card in zip(queue, fitting(CELL_BYTES // 2, made), strict=False):
        (mistakes[place].misses if side else mistakes[place].alarms).append(card)
    scored, rare = ([own for own in labels if (own.examples < FEW) == side] for side in (False, True))
    return Labels(scored, rare, mistakes)


def label_suspect_cards(
    ranked: pd.DataFrame,
    example: Callable[[int], Preview],
    names: Sequence[str],
    y: np.ndarray,
    left_out: Collection[str],
) -> list[Card]:
    """Of the first of these rows of `Suspects.ranked`."""

    def card(own: Any) -> Card:
        return _card(example(own.row), names, y[own.row], own.label, own.probability, left_out)

    return fitting(SUSPECT_BYTES // 2, map(card, ranked.head(SUSPECTS // 3).itertuples()))


def _card(
    example: Preview,
    names: Sequence[str],
    y: np.ndarray,
    label: int,
    probability: float,
    left_out: Collection[str],
    predicted: np.ndarray | None = None,
) -> Card:
    def listed(chosen: np.ndarray) -> str:
        return "; ".join(names[own] for own in np.flatnonzero(chosen).tolist()) or "no label"

    card = make_card(example, [listed(y), names[label]], 0, {1: probability}, left_out)
    answer = "" if predicted is None else listed(predicted)[:120]
    return card._replace(bars=[(*card.bars[0][:2], bool(y[label]))], answer=answer)
