"""Why a model answers as it does: which columns matter, which way they push, and what led to its worst mistakes."""

from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from steadfit.data.store import Store
from steadfit.explain.answer import Answer, class_to_explain
from steadfit.explain.pushes import word_pushes
from steadfit.explain.reasons import reasons_for, statements
from steadfit.inputs.table.features import unknown_categories
from steadfit.inputs.text.contacts import blot_contacts
from steadfit.machine import thread_map
from steadfit.metrics import Predictions
from steadfit.metrics.interface import significant
from steadfit.models.trained.predictor import Predictor
from steadfit.report.cards import Marker, Marks
from steadfit.report.reasons import Why, marked, why
from steadfit.schema.inputs import CategoryColumn, InputColumn
from steadfit.statistics.intervals import ALPHA, Interval, student
from steadfit.weighting import weights_of, with_mean_one

ANSWERS = 40_000  # that the model is asked for, over all shuffled columns. Rows and repeats are cut to fit.
MIN_ROWS, MAX_REPEATS = 100, 10
COLUMNS, LEVELS, ROWS = 6, 5, 200  # so many columns get a direction, from so many values tried on so many rows
MISTAKES = 4
MARKED, MARKED_BY_ENCODER = 200, 40  # wrong answers whose words are marked. Each takes some 25 more answers.


def column_importance(predictor: Predictor, store: Store) -> dict[str, Interval]:
    """Returns how much the validation loss rises when each column is shuffled, the most important first.

    The intervals hold for all columns at once, so that no column of noise stands out.
    """
    kind, task, specs = predictor.kind, predictor.task, predictor.manifest.inputs
    names = [*dict.fromkeys(name for spec in specs for name in kind.parts(spec))]
    if not names or (specs[0].kind == "table" and specs[0].is_one_text):
        return {}
    rows, folds = store.held_out("val")
    chosen = np.sort(np.random.default_rng(0).permutation(len(rows))[: max(MIN_ROWS, ANSWERS // len(names))])
    rows, folds = rows[chosen], folds[chosen]
    repeats = int(np.clip(ANSWERS // (len(names) * len(rows)), 1, MAX_REPEATS))
    encoded = {
        fold: predictor.folds[fold].encode(store.x.take(rows[folds == fold], axis=0)) for fold in np.unique(folds)
    }
    rises = {name: np.zeros(len(rows)) for name in names}

    def shuffle_each_column(fold: int) -> None:
        model = predictor.folds[fold].for_split("val")
        random = np.random.default_rng(fold)
        x, y = encoded[fold], store.y[rows[folds == fold]]
        before = task.losses(y, model.outputs_of(x))
        shuffled = np.tile(x, (repeats, 1))
        for name, block in kind.parts(model.input).items():
            shuffled[:, block] = x[:, block][np.concatenate([random.permutation(len(x)) for _ in range(repeats)])]
            after = task.losses(np.concatenate([y] * repeats), model.outputs_of(shuffled)).reshape(repeats, -1)
            shuffled[:, block] = np.tile(x[:, block], (repeats, 1))
            rises[name][folds == fold] = after.mean(0) - before

    thread_map(shuffle_each_column, [*encoded])

    groups = store.groups(rows)  # a group's rows, and a row that several folds validate on, are one observation
    weights = with_mean_one(weights_of(store.weights, rows), len(rows))
    degrees = max(int(groups.max()), 1)
    quantile = student(degrees, ALPHA / len(names))
    intervals = {}
    for name, rise in sorted(rises.items(), key=lambda item: -item[1].mean()):
        mean = float(np.average(rise, weights=weights))
        spread = float(np.linalg.norm(np.bincount(groups, weights * (rise - mean))))
        margin = quantile * spread * (1 + 1 / degrees) ** 0.5 / len(rise)
        intervals[name] = Interval(mean, mean - margin, mean + margin)
    return intervals


class Direction(NamedTuple):
    column: str
    answer: str | None  # the class or label whose probability is shown
    levels: list[tuple[str, str, float]]  # a value, the mean answer with it, and that as a share of the bar


def directions(predictor: Predictor, store: Store, importance: dict[str, Interval]) -> list[Direction]:
    """Returns partial dependence: the mean answer for validation rows, if all had each of a column's values in turn."""
    model, task, classes = predictor.folds[0], predictor.task, store.info.classes
    columns = {column.name: column for column in model.input.columns if not column.is_text}
    names = [name for name, rise in importance.items() if rise.low > 0 and name in columns][:COLUMNS]
    if not names:
        return []
    drawn = np.random.default_rng(0).permutation(store.rows("val"))[: 10 * ROWS]
    rows, weights = pd.DataFrame(store.x).take(drawn), weights_of(store.weights, drawn[:ROWS])
    x = model.encode(rows)
    blocks = predictor.kind.parts(model.input)
    found = []
    for name in names:
        places = _levels(columns[name], rows[name].reset_index(drop=True))
        if len(places) < 2:
            continue
        changed = np.repeat(x[None, :ROWS], len(places), axis=0)  # (levels, rows, features)
        changed[..., blocks[name]] = x[places][:, None, blocks[name]]
        values = task.values(model.outputs_of(np.concatenate(changed)))[:, : task.width]
        means = np.average(values.reshape(len(places), -1, task.width), 1, weights)  # (levels, width)
        output = store.info.positive if task.is_single_label and len(classes) == 2 else np.ptp(means, axis=0).argmax()
        means = means[:, output]
        said = [text.partition(" ")[2] for text in statements(columns[name], rows[name].iloc[places])]
        if task.gives_probabilities:
            shown = [f"{mean:.0%}" for mean in means]
            found.append(Direction(name, classes[output], [*zip(said, shown, means, strict=True)]))
        else:
            shown = [significant(mean, 3) for mean in means]
            lowest, highest = min(means.min(), 0), max(means.max(), 0)
            shares = (means - lowest) / (highest - lowest or 1)
            found.append(Direction(name, None, [*zip(said, shown, shares, strict=True)]))
    return found


def _levels(column: InputColumn, values: pd.Series) -> list[int]:
    """Returns a row for each of the commonest categories, or for each of some numbers from low to high."""
    if isinstance(column, CategoryColumn):
        counts = values[~values.isin(unknown_categories(values, column))].value_counts()
        levels = counts.index[counts > 0][:LEVELS].tolist()
    else:
        shares = np.linspace(0.05, 0.95, LEVELS)
        levels = values.quantile(shares, "nearest").dropna().unique().tolist()
        if len(levels) < 3:  # most rows have one value
            levels = sorted({*levels, *values.drop_duplicates().quantile(shares[1:], "nearest").dropna()})
    return [int((values == level).argmax()) for level in levels]


def word_marker(predictor: Predictor, store: Store) -> Marker | None:
    """Returns a function that marks the words of a test example, by the fold that answered it. None with no text."""
    manifest = predictor.manifest
    names = [column.name for column in manifest.columns if column.is_free_text]
    rows, folds = store.held_out("test")

    @cache
    def mark(place: int, output: int) -> Marks | None:
        if mark.cache_info().currsize >= (MARKED_BY_ENCODER if manifest.encoder else MARKED):
            return None
        if predictor.task.is_single_label:
            output = int(class_to_explain(manifest, np.array(output)))
        answer, row = Answer([predictor.folds[folds[place]]]), pd.DataFrame(store.x).iloc[[rows[place]]]
        texts = {
            name: marked(blot_contacts(row[name].iloc[0]), word_pushes(answer, row, name, output)) for name in names
        }
        return Marks(manifest.classes[output], texts)

    return mark if names and predictor.task.gives_probabilities else None


def worst_mistakes(predictor: Predictor, store: Store, predictions: Predictions) -> list[Why]:
    """Explains the wrong test answers with the highest loss, each by the fold that gave it."""
    task = predictor.task
    y, outputs, predicted, *_ = predictions
    rows, folds = store.held_out("test")
    wrong = (predicted != y).reshape(len(y), -1)
    worst = np.argsort(-task.losses(y, outputs), kind="stable")
    cards = []
    for place in worst[wrong[worst].any(axis=1)][:MISTAKES]:
        # Of several labels, the most confident mistake is explained.
        surest = np.argmax(wrong[place] * np.abs(outputs[place, : task.width]))
        output = class_to_explain(predictor.manifest, predicted)[place] if task.is_single_label else surest
        answer = Answer([predictor.folds[folds[place]]])
        (reasons,) = reasons_for(answer, store.x.take(rows[[place]], axis=0), np.array([output]))
        label, given = task.shown(y[[place]])[0], task.shown(predicted[[place]])[0]
        name = store.examples["example"].iloc[rows[place]]
        cards.append(why(name, reasons, task, given, label if task.gives_probabilities else significant(label)))
    return cards
