"""Examples as cards, ready for the macro `gallery` in `templates/answers.html`."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from html import escape
from typing import NamedTuple

import numpy as np
import pandas as pd

from steadfit.inputs.interface import Preview
from steadfit.metrics.interface import significant
from steadfit.report import pictures
from steadfit.report.html import within

COLUMNS = 8  # that a card shows of a row
LONGEST_TEXT, LONGEST_CELL = 120, 400  # characters
MARKUP_BYTES = 70  # around each text on a card
SUSPECTS, SUSPECT_BYTES = 24, 200_000

Bar = tuple[str, float, bool]  # a class or label, its probability, and whether it is true


class Card(NamedTuple):
    name: str
    label: str
    picture: str | None
    cells: list[tuple[str, str, bool]]  # column, text, and whether the model left the column out
    bars: list[Bar]
    answer: str  # what the model said


@dataclass(frozen=True)
class CardMaker:
    preview: Callable[[int], Preview]  # of the example with that index
    left_out: Collection[str] = ()  # the columns that the model does not read

    def card(self, index: int, label: str, bars: Sequence[Bar] = (), answer: str = "") -> Card:
        example = self.preview(index)
        cells = sorted(example.cells, key=lambda cell: cell[0] in self.left_out)[:COLUMNS]
        return Card(
            name=example.name,
            label=_short(label),
            picture=None if example.pixels is None else pictures.example_picture(example.pixels),
            cells=[(_short(column), _short(text, LONGEST_CELL), column in self.left_out) for column, text in cells],
            bars=[(_short(name), probability, is_true) for name, probability, is_true in bars],
            answer=_short(answer),
        )

    def number_card(self, index: int, label: float, predicted: float, low: float, high: float) -> Card:
        answer = f"{significant(predicted)} ({significant(low)} to {significant(high)})"
        return self.card(index, significant(label), answer=answer)


def fitting(budget: int, cards: Iterable[Card]) -> list[Card]:
    """Returns the first cards, as many as take about `budget` bytes of a page."""

    def size(card: Card) -> int:
        texts = [card.name, card.label, card.answer]
        texts += [name for name, _, _ in card.bars]
        texts += [column + text for column, text, _ in card.cells]
        return len(card.picture or "") + sum(
            MARKUP_BYTES + len(escape(text).encode(errors="replace")) for text in texts
        )

    return within(budget, cards, size)


def listed_labels(names: Sequence[str], has_label: np.ndarray) -> str:
    return "; ".join(names[label] for label in np.flatnonzero(has_label).tolist()) or "no label"


def _short(text: str, longest: int = LONGEST_TEXT) -> str:
    return text if len(text) <= longest else text[: longest - 1] + "…"


# These three show the first rows of `Suspects.ranked`, for classes, a number and several labels.


def suspect_cards(maker: CardMaker, ranked: pd.DataFrame, classes: Sequence[str]) -> list[Card]:
    def card(row: int, label: int, of_label: float, predicted: int, confidence: float) -> Card:
        bars = [(classes[predicted], confidence, False), (classes[label], of_label, True)]
        return maker.card(row, classes[label], bars)

    first = ranked.head(SUSPECTS)[["row", "label", "of_label", "predicted", "confidence"]]
    cards = fitting(SUSPECT_BYTES, (card(*suspect) for suspect in first.itertuples(index=False)))
    return cards[: SUSPECTS // 2] if cards and cards[0].cells else cards  # a row's card is twice as wide


def outlier_cards(maker: CardMaker, ranked: pd.DataFrame) -> list[Card]:
    first = ranked.head(SUSPECTS // 2)[["row", "label", "predicted", "low", "high"]]
    return fitting(SUSPECT_BYTES, (maker.number_card(*outlier) for outlier in first.itertuples(index=False)))


def label_suspect_cards(maker: CardMaker, ranked: pd.DataFrame, names: Sequence[str], y: np.ndarray) -> list[Card]:
    def card(row: int, label: int, probability: float) -> Card:
        return maker.card(row, listed_labels(names, y[row]), [(names[label], probability, bool(y[row, label]))])

    first = ranked.head(SUSPECTS // 3)[["row", "label", "probability"]]
    return fitting(SUSPECT_BYTES // 2, (card(*suspect) for suspect in first.itertuples(index=False)))
