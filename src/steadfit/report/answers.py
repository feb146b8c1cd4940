"""One model's answers to labelled examples, ready for the macros in `templates/answers.html`.

There is one description for each form of targets: classes, a number, and several labels. A page has room for only so
many photos, so the cards of each gallery share a budget of bytes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, assert_never

import numpy as np

from steadfit.logits import sigmoid
from steadfit.metrics import Predictions
from steadfit.metrics.interface import significant
from steadfit.metrics.numbers import MAE
from steadfit.models.trained.predictor import Predictor
from steadfit.report import charts, pictures
from steadfit.report.cards import LONGEST_TEXT, Card, CardMaker, fitting, listed_labels
from steadfit.report.drawing import Chart
from steadfit.statistics.intervals import Interval, label_rates
from steadfit.targets import Targets

CELL_BYTES, GALLERY_BYTES = 800_000, 100_000  # these keep a page to about 1.5 MB
MISTAKES, CORRECT_ANSWERS = 8, 4  # cards in a gallery

CLASSES_IN_FULL = 20  # beyond this the confusion matrix is a picture, and the weakest classes are listed first
LIST_BYTES = 200_000  # what the cells then give up for the long lists of classes
LISTED = 400  # cells that lead to their examples: all those of a matrix that is shown in full
CARDS_IN_CELL, NAMES_IN_CELL, NAMES = 48, 40, 1000
BARS = 3  # classes on a card

POINTS = 1500  # in a chart of errors
PARTS, FEWEST_IN_PART = 5, 20  # errors and intervals are also given for each fifth of the predictions, given enough
ABOUT_AS_LARGE = 1.25  # as the ratio of the worst fifth's mean error to that of the others

LABELS_WITH_CARDS, CARDS_OF_LABEL = 40, 4  # the labels with the most mistakes get so many misses and false alarms
FEW = 10  # examples, below which a label's scores say little


def describe_answers(
    predictor: Predictor, classes: Sequence[str], targets: Targets, predictions: Predictions, maker: CardMaker
) -> "Classes | Errors | Labels":
    """`classes` are the model's classes or labels, followed by any that only these examples have."""
    match targets.form:
        case "classes":
            return describe_classes(classes, predictions, maker)
        case "numbers":
            return _describe_errors(predictions, maker)
        case "labels":
            return _describe_labels(classes, targets, predictions, predictor.task.values(predictor.decision), maker)
        case _:
            assert_never(targets.form)


class Cell(NamedTuple):
    """Of the confusion matrix."""

    label: int
    predicted: int
    size: int
    cards: list[Card]
    names: list[str]  # of the next examples, whose cards did not fit


@dataclass(frozen=True)
class Classes:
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


def describe_classes(classes: Sequence[str], predictions: Predictions, maker: CardMaker) -> Classes:
    labels, log_probs, predicted, *_ = predictions
    size = len(classes)
    in_full = size <= CLASSES_IN_FULL
    codes, counts = _cell_codes(size, predictions), confusion_counts(size, predictions)
    surest = np.argsort(-log_probs[np.arange(len(labels)), predicted], kind="stable")
    is_wrong = labels[surest] != predicted[surest]

    def card(index: int) -> Card:
        label, answer = int(labels[index]), int(predicted[index])
        likeliest = np.argsort(-log_probs[index], kind="stable")[:BARS].tolist()
        shown = [*dict.fromkeys([answer, label, *likeliest])][:BARS]
        shown.sort(key=lambda option: -log_probs[index, option])
        bars = [(classes[option], np.exp(log_probs[index, option]), option == label) for option in shown]
        return maker.card(index, classes[label], bars, classes[answer], None if answer == label else answer)

    confusions = sorted(np.unique(codes[labels != predicted]).tolist(), key=lambda code: -counts.flat[code])
    diagonal = np.unique(codes[labels == predicted]).tolist() if in_full else []
    members = {divmod(code, size): surest[codes[surest] == code] for code in confusions[:LISTED] + diagonal}
    return Classes(
        classes=classes,
        counts=counts,
        picture=None if in_full else pictures.confusion_picture(counts),
        cells=_cells(members, card, maker, CELL_BYTES if in_full else CELL_BYTES - LIST_BYTES),
        unlisted=len(confusions[LISTED:]),
        by_class=class_scores(classes, predictions),
        mistakes=fitting(GALLERY_BYTES, map(card, surest[is_wrong][:MISTAKES])),
        correct=fitting(GALLERY_BYTES, map(card, _spread(surest[~is_wrong]))),
    )


def _cell_codes(classes: int, predictions: Predictions) -> np.ndarray:
    """Returns each example's cell, as an index into the flattened confusion matrix."""
    return predictions.targets.astype(np.int64) * classes + predictions.predicted


def confusion_counts(classes: int, predictions: Predictions) -> np.ndarray:
    return np.bincount(_cell_codes(classes, predictions), minlength=classes**2).reshape(classes, classes)


def _cells(
    members: dict[tuple[int, int], np.ndarray], card: Callable[[int], Card], maker: CardMaker, budget: int
) -> dict[tuple[int, int], Cell]:
    """The cells take turns at the budget. Their room grows slower than their size, so the largest leave some over."""
    queue = []
    for key, examples in members.items():
        is_correct = key[0] == key[1]
        weight = 0.5 if is_correct else len(examples) ** 0.75
        wanted = _spread(examples) if is_correct else examples[:CARDS_IN_CELL]
        queue += [(turn / weight, key, index) for turn, index in enumerate(wanted, 1)]
    queue.sort(key=lambda entry: entry[0])
    cards: dict[tuple[int, int], list[Card]] = {key: [] for key in members}
    for (_, key, _), made in zip(queue, fitting(budget, (card(index) for _, _, index in queue)), strict=False):
        cards[key].append(made)

    most_names = min(NAMES_IN_CELL, NAMES // max(1, len(members)))
    cells = {}
    for key, examples in members.items():
        named = examples[:0] if key[0] == key[1] and cards[key] else examples[len(cards[key]) :][:most_names]
        cells[key] = Cell(*key, len(examples), cards[key], [maker.preview(index).name for index in named])
    return cells


def class_scores(classes: Sequence[str], predictions: Predictions) -> list[tuple[str, float, float, float, int]]:
    y, predicted, weights = predictions.targets, predictions.predicted, predictions.scaled_weights
    hits = np.bincount(y, weights * (y == predicted), len(classes))
    examples, answers = (np.bincount(each, weights, len(classes)) for each in (y, predicted))
    counts = np.bincount(y, minlength=len(classes))
    with np.errstate(invalid="ignore"):
        precision, recall, f1 = hits / answers, hits / examples, 2 * hits / (examples + answers)
    order = range(len(classes)) if len(classes) <= CLASSES_IN_FULL else np.argsort(f1, kind="stable")
    return [(classes[i], precision[i], recall[i], f1[i], int(counts[i])) for i in order]


def _spread(indices: np.ndarray) -> np.ndarray:
    """Returns a few of these, evenly spaced from the first to the last."""
    return indices[np.linspace(0, len(indices) - 1, min(CORRECT_ANSWERS, len(indices))).round().astype(int)]


class Errors(NamedTuple):
    truth_chart: Chart
    error_chart: Chart
    drawn: int  # how many examples the charts show
    largest: list[Card]
    where: str  # sentences on where the errors are largest


def _describe_errors(predictions: Predictions, maker: CardMaker) -> Errors:
    y, outputs = predictions.targets, predictions.outputs  # the outputs are a prediction, `low` and `high`
    cards = (maker.number_card(index, y[index], *outputs[index]) for index in _largest_errors(predictions))
    return Errors(
        *number_charts(predictions), largest=fitting(GALLERY_BYTES, cards), where=_where_largest(predictions, maker)
    )


def _where_largest(predictions: Predictions, maker: CardMaker) -> str:
    y, predicted = predictions.targets, predictions.outputs[:, 0]
    worst = _largest_errors(predictions)[0]
    side = "high" if predicted[worst] > y[worst] else "low"
    text = (
        f"The largest error is that of {maker.preview(worst).name}: its answer of {significant(predicted[worst], 3)} "
        f"is {significant(abs(predicted[worst] - y[worst]), 3)} too {side}."
    )
    if len(y) < PARTS * FEWEST_IN_PART:
        return text
    parts = np.array_split(np.argsort(predicted, kind="stable"), PARTS)
    errors = [MAE.score(predictions.take(rows)) for rows in parts]
    rows = parts[np.argmax(errors)]
    span = " to ".join(significant(predicted[end], 3) for end in (rows[0], rows[-1]))
    others = MAE.score(predictions.take(np.setdiff1d(np.arange(len(y)), rows)))
    if max(errors) <= ABOUT_AS_LARGE * others:
        return f"The errors are about as large for low answers as for high ones. {text}"
    return (
        f"The errors are largest in the fifth of the answers from {span}: {significant(max(errors), 3)} on average, "
        f"against {significant(others, 3)} elsewhere. {text}"
    )


def _largest_errors(predictions: Predictions) -> np.ndarray:
    return np.argsort(-np.abs(predictions.outputs[:, 0] - predictions.targets), kind="stable")[:MISTAKES]


def number_charts(predictions: Predictions) -> tuple[Chart, Chart, int]:
    """Returns the charts of the true values and of the errors, and how many examples they show."""
    sample = np.random.default_rng(0).permutation(len(predictions.targets))[:POINTS]
    y, outputs, *_ = predictions.take(np.union1d(sample, _largest_errors(predictions)))
    return charts.number_plot(y, outputs, as_errors=False), charts.number_plot(y, outputs, as_errors=True), len(y)


class LabelScores(NamedTuple):
    name: str
    examples: int
    precision: Interval | None  # None if it was never the answer
    recall: Interval | None
    f1: float  # NaN if it is neither true nor answered anywhere
    threshold: float | None  # None if the model does not know it


class LabelMistakes(NamedTuple):
    name: str
    missed: int
    false_alarms: int
    misses: list[Card]  # the surest first
    alarms: list[Card]


class Labels(NamedTuple):
    scored: list[LabelScores]  # the weakest first
    rare: list[LabelScores]
    mistakes: list[LabelMistakes]


def _describe_labels(
    names: Sequence[str], targets: Targets, predictions: Predictions, thresholds: np.ndarray, maker: CardMaker
) -> Labels:
    y, predicted, log_odds = targets.y.astype(bool), predictions.predicted.astype(bool), predictions.outputs
    sizes, missed, alarms = (mask.sum(axis=0) for mask in (y, y & ~predicted, predicted & ~y))
    with np.errstate(invalid="ignore"):
        weights = targets.scaled_weights
        f1 = 1 - weights @ (y != predicted) / (weights @ y + weights @ predicted)
    rates = label_rates(targets, predicted)
    labels = Labels([], [], [])
    for label in np.argsort(f1, kind="stable"):
        precision, recall = rates[label].get("precision"), rates[label].get("recall")
        threshold = thresholds[label] if label < len(thresholds) else None
        table = labels.rare if sizes[label] < FEW else labels.scored
        table.append(LabelScores(names[label], int(sizes[label]), precision, recall, f1[label], threshold))

    def surest(label: int, is_miss: bool) -> np.ndarray:
        wrong = np.flatnonzero((y[:, label] == is_miss) & (predicted[:, label] != is_miss))
        return wrong[np.argsort(log_odds[wrong, label] * (1 if is_miss else -1), kind="stable")[:CARDS_OF_LABEL]]

    def card(row: int, label: int) -> Card:
        bar = names[label], sigmoid(log_odds[row, label]), bool(y[row, label])
        return maker.card(
            row, listed_labels(names, y[row]), [bar], listed_labels(names, predicted[row])[:LONGEST_TEXT], label
        )

    queue = []  # each label gets its first card before any gets its second
    for label in np.argsort(-(missed + alarms), kind="stable")[:LABELS_WITH_CARDS]:
        if missed[label] or alarms[label]:
            mistakes = LabelMistakes(names[label], int(missed[label]), int(alarms[label]), [], [])
            labels.mistakes.append(mistakes)
            for gallery, is_miss in ((mistakes.alarms, False), (mistakes.misses, True)):
                queue += [(turn, gallery, row, label) for turn, row in enumerate(surest(label, is_miss))]
    queue.sort(key=lambda entry: entry[0])
    cards = fitting(CELL_BYTES // 2, (card(row, label) for _, _, row, label in queue))
    for (_, gallery, _, _), made in zip(queue, cards, strict=False):
        gallery.append(made)
    return labels
