"""Why a run made its worst mistakes, and which way its main columns push."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from steadfit.explain.reasons import answer_of, reasons_for, statements
from steadfit.inputs.table.features import unknown_categories
from steadfit.metrics.interface import significant
from steadfit.report.reasons import Why, why
from steadfit.schema.inputs import CategoryColumn, InputColumn
from steadfit.stages.evaluate.best_seed import BestSeed

MISTAKES = 4
COLUMNS, LEVELS, ROWS = 6, 5, 200


class Direction(NamedTuple):
    column: str
    answer: str | None  # the class or label whose probability is shown
    levels: list[tuple[str, str, float]]  # a value, the mean answer with it, and that as a share of the bar


def worst_mistakes(seed: BestSeed) -> list[Why] | None:
    """Each is explained by the fold that made it."""
    store, task, outputs, predicted = seed.store, seed.predictor.task, seed.outputs(), seed.predicted
    (rows, folds), cards = store.held_out("test"), []
    wrong = (predicted != (y := store.y[rows])).reshape(len(y), -1)
    worst = np.argsort(-task.losses(y, outputs), kind="stable")
    for place in worst[wrong[worst].any(axis=1)][:MISTAKES]:
        # Of several labels, it is the surest mistake.
        output = (
            predicted[place] if task.is_single_label else np.argmax(wrong[place] * np.abs(outputs[place, : task.width]))
        )
        answer, label = answer_of(seed.predictor, [seed.predictor.folds[folds[place]]]), task.shown(y[[place]])[0]
        (own,) = reasons_for(answer, store.x.take(rows[[place]], axis=0), np.array([output]))
        label, given = label if isinstance(label, str) else significant(label), task.shown(predicted[[place]])[0]
        cards.append(why(store.examples["example"].iloc[rows[place]], own, task, given, label))
    return cards or None


def directions(seed: BestSeed) -> list[Direction]:
    """Partial dependence: the mean answer for validation rows, if they all had each of a column's values in turn."""
    store, fold, found = seed.store, seed.predictor.folds[0], []
    columns = {column.name: column for column in fold.input.columns if not column.is_text}
    names = [name for name, rise in seed.importance.items() if rise.low > 0 and name in columns][:COLUMNS]
    if not names:
        return []
    rows = pd.DataFrame(store.x).take(np.random.default_rng(0).permutation(store.rows("val"))[: 10 * ROWS])
    x, classes, parts = fold.encode(rows), store.info.classes, seed.predictor.kind.parts(fold.input)
    for name in names:
        if len(places := _levels(columns[name], rows[name].reset_index(drop=True))) < 2:
            continue
        changed = np.repeat(x[None, :ROWS], len(places), axis=0)
        changed[..., parts[name]] = x[places][:, None, parts[name]]
        values = fold.task.values(fold.outputs_of(np.concatenate(changed)))[:, : fold.task.width]
        means = values.reshape(len(places), -1, fold.task.width).mean(axis=1)
        output = (
            store.info.positive if fold.task.is_single_label and len(classes) == 2 else np.ptp(means, axis=0).argmax()
        )
        values = means[:, output]
        if fold.task.gives_probabilities:
            answer, shares, shown = classes[output], values, [f"{value:.0%}" for value in values]
        else:
            lowest, highest = min(values.min(), 0), max(values.max(), 0)
            answer, shares = None, (values - lowest) / (highest - lowest or 1)
            shown = [significant(value, 3) for value in values]
        said = [text.partition(" ")[2] for text in statements(columns[name], rows[name].iloc[places])]
        found.append(Direction(name, answer, [*zip(said, shown, shares, strict=True)]))
    return found


def _levels(column: InputColumn, values: pd.Series) -> list[int]:
    """A row with each of the commonest categories, or with each of some numbers from low to high."""
    if isinstance(column, CategoryColumn):
        counts = values[~values.isin(unknown_categories(values, column))].value_counts()
        chosen = counts.index[counts > 0][:LEVELS].tolist()
    else:
        shares = np.linspace(0.05, 0.95, LEVELS)
        chosen = values.quantile(shares, "nearest").dropna().unique().tolist()
        if len(chosen) < 3:  # most rows have one value
            chosen = sorted({*chosen, *values.drop_duplicates().quantile(shares[1:], "nearest").dropna()})
    return [int((values == own).argmax()) for own in chosen]
