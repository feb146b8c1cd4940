"""Examples as cards, ready for the macro `gallery` in `templates/answers.html`."""

import json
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
from steadfit.report.reasons import Stretches

COLUMNS = 8  # that a card shows of a row
LONGEST_TEXT, LONGEST_CELL = 120, 400  # characters
MARKUP_BYTES = 70  # around each text on a card
SUSPECTS, SUSPECT_BYTES = 24, 200_000

Bar = tuple[str, float, bool]  # a class or label, its probability, and whether it is true


class Marks(NamedTuple):
    """The words that speak for and against a class or label."""

    explained: str
    texts: dict[str, Stretches]  # by column


Marker = Callable[[int, int], Marks | None]  # given an example's index, and the class or label that it got wrong


class Card(NamedTuple):
    name: str
    label: str
    picture: str | None
    cells: list[tuple[str, str, bool]]  # column, text, and whether the model left the column out
    bars: list[Bar]
    answer: str  # what the model said
    marks: Marks | None = None
    mend: tuple[str, str] | None = None  # for a suspect: the words beside its tick, and its entry in `relabel`


@dataclass(frozen=True)
class CardMaker:
    preview: Callable[[int], Preview]  # of the example with that index
    left_out: Collection[str] = ()  # the columns that the model does not read
    marker: Marker | None = None
    key: Callable[[int], str] | None = None  # what `relabel` calls the example, if that is not its name

    def card(
        self, index: int, label: str, bars: Sequence[Bar] = (), answer: str = "", wrong: int | None = None
    ) -> Card:
        """`wrong` is the class or label that the answer is wrong about."""
        example = self.preview(index)
        cells = sorted(example.cells, key=lambda cell: cell[0] in self.left_out)[:COLUMNS]
        return Card(
            name=example.name,
            label=_short(label),
            picture=None if example.pixels is None else pictures.example_picture(example.pixels),
            cells=[(_short(column), _short(text, LONGEST_CELL), column in self.left_out) for column, text in cells],
            bars=[(_short(name), probability, is_true) for name, probability, is_true in bars],
            answer=_short(answer),
            marks=self.marker(index, wrong) if self.marker and wrong is not None else None,
        )

    def offering(self, index: int, card: Card, words: str, target: str | list[str] | None) -> Card:
        """Returns the card with a tick that relabels it. A `target` of None is left for the reader to fill in."""
        key, value = (
            json.dumps(part, ensure_ascii=False) for part in (self.key(index) if self.key else card.name, target)
        )
        return card._replace(mend=(_short(words), f"{key}: {'RIGHT_VALUE' if target is None else value}"))

    def number_card(self, index: int, label: float, predicted: float, low: float, high: float) -> Card:
        answer = f"{significant(predicted)} ({significant(low)} to {significant(high)})"
        return self.card(index, significant(label), answer=answer)


def fitting(budget: int, cards: Iterable[Card]) -> list[Card]:
    """Returns the first cards, as many as take about `budget` bytes of a page."""

    def size(card: Card) -> int:
        texts = [card.name, card.label, card.answer]
        texts += [name for name, _, _ in card.bars]
        texts += [column + text for column, text, _ in card.cells]
        texts += [
            "" for stretches in (card.marks.texts.values() if card.marks else ()) for _, push in stretches if push
        ]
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
        name = classes[predicted]
        return maker.offering(row, maker.card(row, classes[label], bars), f"It is “{name}”", name)

    first = ranked.head(SUSPECTS)[["row", "label", "of_label", "predicted", "confidence"]]
    cards = fitting(SUSPECT_BYTES, (card(*suspect) for suspect in first.itertuples(index=False)))
    return cards[: SUSPECTS // 2] if cards and cards[0].cells else cards  # a row's card is twice as wide


def outlier_cards(maker: CardMaker, ranked: pd.DataFrame) -> list[Card]:
    first = ranked.head(SUSPECTS // 2)[["row", "label", "predicted", "low", "high"]]
    cards = (
        maker.offering(outlier[0], maker.number_card(*outlier), "I know the right value", None)
        for outlier in first.itertuples(index=False)
    )
    return fitting(SUSPECT_BYTES, cards)


def label_suspect_cards(maker: CardMaker, ranked: pd.DataFrame, names: Sequence[str], y: np.ndarray) -> list[Card]:
    def card(row: int, label: int, probability: float) -> Card:
        made = maker.card(row, listed_labels(names, y[row]), [(names[label], probability, bool(y[row, label]))])
        mended = [name for place, name in enumerate(names) if bool(y[row, place]) != (place == label)]
        return maker.offering(row, made, f"{'Remove' if y[row, label] else 'Add'} “{names[label]}”", mended)

    first = ranked.head(SUSPECTS // 3)[["row", "label", "probability"]]
    return fitting(SUSPECT_BYTES // 2, (card(*suspect) for suspect in first.itertuples(index=False)))
