"""One model's predicted numbers beside the true ones, ready for the macro `errors` in `templates/answers.html`."""

from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np
import pandas as pd

from steadfit.inputs.interface import Preview
from steadfit.metrics.interface import significant
from steadfit.report import charts
from steadfit.report.answers import GALLERY_BYTES, MISTAKES, SUSPECT_BYTES, SUSPECTS, Card, fitting, make_card

POINTS = 1500  # in a chart


class Errors(NamedTuple):
    against_truth: str  # charts
    against_prediction: str
    drawn: int  # of the examples
    largest: list[Card]


def describe_errors(
    y: np.ndarray, outputs: np.ndarray, example: Callable[[int], Preview], left_out: Collection[str] = ()
) -> Errors:
    """`outputs` has each example's prediction, `low` and `high`. `example` takes an index into those."""
    largest = np.argsort(-np.abs(outputs[:, 0] - y), kind="stable")[:MISTAKES]
    drawn = np.union1d(np.random.default_rng(0).permutation(len(y))[:POINTS], largest)
    cards = fitting(
        GALLERY_BYTES, (_card(example(index), y[index], *outputs[index], left_out=left_out) for index in largest)
    )
    truth, errors = (charts.number_plot(y[drawn], outputs[drawn], own) for own in (False, True))
    return Errors(truth, errors, len(drawn), cards)


def outlier_cards(ranked: pd.DataFrame, example: Callable[[int], Preview], left_out: Collection[str]) -> list[Card]:
    """Of the first rows of `Suspects.ranked`."""
    first = ranked.head(SUSPECTS // 2)[["row", "label", "predicted", "low", "high"]].itertuples(index=False)
    return fitting(SUSPECT_BYTES, (_card(example(row), *numbers, left_out=left_out) for row, *numbers in first))


def _card(example: Preview, *numbers: float, left_out: Collection[str]) -> Card:
    label, predicted, low, high = map(significant, numbers)
    return make_card(example, [label], 0, {}, left_out)._replace(answer=f"{predicted} ({low} to {high})")
