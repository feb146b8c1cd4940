"""One model's answers to labelled examples, ready for the macros in `templates/answers.html`.

Each cell of the confusion matrix leads to its examples. A page has room for only so many photos, so the cells share a
budget of bytes, and the examples that do not fit are listed by name.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from steadfit.inputs.interface import Preview
from steadfit.metrics.interface import significant
from steadfit.report import charts, pictures
from steadfit.report.html import within

CLASSES_IN_FULL = 20  # beyond this the confusion matrix is a picture, and the weakest classes are listed first
LONGEST_CELL = 400  # characters
LISTED = 400  # cells that lead to their examples: all those of a matrix that is shown in full
MISTAKES, CORRECT_ANSWERS, SUSPECTS = 8, 4, 24
CARDS_IN_CELL, NAMES_IN_CELL, NAMES = 48, 40, 1000
CELL_BYTES, GALLERY_BYTES, SUSPECT_BYTES = 800_000, 100_000, 200_000  # these keep a page to about 1.5 MB
LIST_BYTES = 200_000  # what the cells give up for the long lists of many classes
BARS, COLUMNS, LONGEST_TEXT = 3, 8, 120

POINTS = 1500  # in a chart


class Card(NamedTuple):
    name: str
    label: str
    picture: str | None
    cells: list[tuple[str, str, bool]]  # column, text, and whether the model left the column out
    bars: list[tuple[str, float, bool]]  # class, probability, and whether that is the label
    answer: str = ""  # what the model said


class Cell(NamedTuple):
    label: int
    predicted: int
    size: int
    cards: list[Card]
    names: list[str]  # of the next examples, which have no card


@dataclass(frozen=True)
class Answers:
    classes: Sequence[str]
    counts: np.ndarray  # a row for each true class, and a column for each predicted one
    picture: str | None  # of `counts`, where they are too many to show as numbers
    cells: dict[tuple[int, int], Cell]  # by row and column, with the commonest confusion first
    unlisted: int  # confusions that are not among `cells`
    by_class: list[tuple[str, float, float, float, int]]  # precision, recall, F1 and examples. NaN is 0 of 0.
    mistakes: list[Card]  # the most confident first
    correct: list[Card]  # from the surest to the least sure

    @property
    def wrong(self) -> int:
        return int(self.counts.sum() - self.counts.trace())

    @property
    def shades(self) -> np.ndarray:
        return pictures.confusion_shades(self.counts)


def describe_answers(
    classes: Sequence[str],
    labels: np.ndarray,
    predicted: np.ndarray,
    log_probs: np.ndarray,
    example: Callable[[int], Preview],
    left_out: Collection[str] = (),
) -> Answers:
    """`labels` and `predicted` are indices into `classes`, and `log_probs` are log-probabilities, (examples, classes).

    `example` takes an index into those arrays. `left_out` names the columns that the model does not read.
    """
    size, in_full = len(classes), len(classes) <= CLASSES_IN_FULL
    codes = labels.astype(np.int64) * size + predicted
    counts = np.bincount(codes, minlength=size**2).reshape(size, size)
    surest = np.argsort(-log_probs[np.arange(len(labels)), predicted], kind="stable")
    is_wrong = labels[surest] != predicted[surest]

    def card(index: int) -> Card:
        label, answer = int(labels[index]), int(predicted[index])
        likeliest = np.argsort(-log_probs[index], kind="stable")[:BARS].tolist()
        options = sorted([*dict.fromkeys([answer, label, *likeliest])][:BARS], key=lambda own: -log_probs[index, own])
        bars = {own: np.exp(log_probs[index, own]) for own in options}
        return make_card(example(index), classes, label, bars, left_out)._replace(answer=_short(classes[answer]))

    confusions = sorted(np.unique(codes[labels != predicted]).tolist(), key=lambda code: -counts.flat[code])
    diagonal = np.unique(codes[labels == predicted]).tolist() if in_full else []
    members = {divmod(code, size): surest[codes[surest] == code] for code in confusions[:LISTED] + diagonal}
    return Answers(
        classes=classes,
        counts=counts,
        picture=None if in_full else pictures.confusion_picture(counts),
        cells=_cells(members, card, example, CELL_BYTES if in_full else CELL_BYTES - LIST_BYTES),
        unlisted=len(confusions[LISTED:]),
        by_class=_by_class(classes, counts),
        mistakes=fitting(GALLERY_BYTES, map(card, surest[is_wrong][:MISTAKES])),
        correct=fitting(GALLERY_BYTES, map(card, _spread(surest[~is_wrong]))),
    )


def suspect_cards(
    ranked: pd.DataFrame, example: Callable[[int], Preview], classes: Sequence[str], left_out: Collection[str]
) -> list[Card]:
    """Of the first rows of `Suspects.ranked`."""

    def card(own: Any) -> Card:
        bars = {own.predicted: own.confidence, own.label: own.of_label}
        return make_card(example(own.row), classes, own.label, bars, left_out)

    cards = fitting(SUSPECT_BYTES, map(card, ranked.head(SUSPECTS).itertuples()))
    return cards[: SUSPECTS // 2] if cards and cards[0].cells else cards  # a row's card is twice as wide


def make_card(
    example: Preview, classes: Sequence[str], label: int, bars: dict[int, float], left_out: Collection[str] = ()
) -> Card:
    """`bars` has the probabilities to show, by class."""
    cells = sorted(example.cells, key=lambda cell: cell[0] in left_out)[:COLUMNS]
    return Card(
        name=example.name,
        label=_short(classes[label]),
        picture=None if example.pixels is None else pictures.example_picture(example.pixels),
        cells=[(_short(column), _short(text, LONGEST_CELL), column in left_out) for column, text in cells],
        bars=[(_short(classes[option]), probability, option == label) for option, probability in bars.items()],
    )


def fitting(budget: int, cards: Iterable[Card]) -> list[Card]:
    """The first cards, as many as take about `budget` bytes of a page."""

    def size(card: Card) -> int:
        texts = [
            card.name,
            card.label,
            card.answer,
            *(bar[0] for bar in card.bars),
            *(cell[0] + cell[1] for cell in card.cells),
        ]
        return len(card.picture or "") + sum(70 + len(escape(text).encode(errors="replace")) for text in texts)

    return within(budget, cards, size)


def _cells(
    members: dict[tuple[int, int], np.ndarray],
    card: Callable[[int], Card],
    example: Callable[[int], Preview],
    budget: int,
) -> dict[tuple[int, int], Cell]:
    """A confusion's room grows a little slower than its size, so that the largest leave some for the others."""
    queue = []
    for key, own in members.items():
        weight, wanted = (0.5, _spread(own)) if key[0] == key[1] else (len(own) ** 0.75, own[:CARDS_IN_CELL])
        queue += [(turn / weight, key, index) for turn, index in enumerate(wanted, 1)]
    queue.sort(key=lambda entry: entry[0])
    cards: dict[tuple[int, int], list[Card]] = {key: [] for key in members}
    for (_, key, _), own_card in zip(queue, fitting(budget, (card(entry[2]) for entry in queue)), strict=False):
        cards[key].append(own_card)

    cells, most_names = {}, min(NAMES_IN_CELL, NAMES // max(1, len(members)))
    for key, own in members.items():
        rest = own[:0] if key[0] == key[1] and cards[key] else own[len(cards[key]) :]
        cells[key] = Cell(*key, len(own), cards[key], [example(index).name for index in rest[:most_names]])
    return cells


def _by_class(classes: Sequence[str], counts: np.ndarray) -> list[tuple[str, float, float, float, int]]:
    hits, examples, answers = counts.diagonal(), counts.sum(1), counts.sum(0)
    with np.errstate(invalid="ignore"):
        precision, recall, f1 = hits / answers, hits / examples, 2 * hits / (examples + answers)
    order = range(len(classes)) if len(classes) <= CLASSES_IN_FULL else np.argsort(f1, kind="stable")
    return [(classes[i], precision[i], recall[i], f1[i], int(examples[i])) for i in order]


def _spread(indices: np.ndarray) -> np.ndarray:
    return indices[np.linspace(0, len(indices) - 1, min(CORRECT_ANSWERS, len(indices))).round().astype(int)]


def _short(text: str, longest: int = LONGEST_TEXT) -> str:
    return text if len(text) <= longest else text[: longest - 1] + "…"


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
