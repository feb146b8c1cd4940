"""All that explains a batch of answers, whatever the model takes, and the same in words."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from steadfit.explain.answer import Answer
from steadfit.explain.columns import column_pushes
from steadfit.explain.heat_maps import heat_maps
from steadfit.explain.words import Word, word_pushes
from steadfit.inputs.batch import Batch
from steadfit.inputs.table.features import unknown_categories
from steadfit.inputs.text.contacts import blot_contacts, mask_contacts
from steadfit.metrics.interface import significant
from steadfit.models.trained.predictor import FoldModel, Predictor
from steadfit.schema.inputs import IMAGE, CategoryColumn, InputColumn, columns_of


@dataclass(frozen=True)
class Reasons:
    """For one example."""

    output: int  # the class or label that is explained, or 0 for a number
    value: float  # its probability, or the number
    typical: float | None = None  # the same for a typical row. The pushes lead from there to `value`.
    pushes: dict[str, float] = field(default_factory=dict)  # by column
    facts: dict[str, str] = field(default_factory=dict)  # by column, such as "Contract is Month-to-month"
    texts: dict[str, str] = field(default_factory=dict)
    words: list[Word] = field(default_factory=list)
    pixels: np.ndarray | None = None
    heat: np.ndarray | None = None


def answer_of(predictor: Predictor, folds: Sequence[FoldModel] | None = None) -> Answer:
    return Answer(folds or predictor.folds, predictor.task.gives_probabilities)


def reasons_for(answer: Answer, batch: Batch, outputs: np.ndarray) -> list[Reasons]:
    values, places = answer.of(batch, outputs).tolist(), outputs.tolist()
    if isinstance(batch, np.ndarray):
        each = zip(places, values, batch, heat_maps(answer, batch, outputs), strict=True)
        return [Reasons(output, value, pixels=pixels, heat=heat) for output, value, pixels, heat in each]
    columns, (pushes, typical) = (
        columns_of([fold.input for fold in answer.folds]),
        column_pushes(answer, batch, outputs),
    )
    facts = {
        column.name: [f"{column.name} {own}" for own in statements(column, batch[column.name])] for column in columns
    }
    texts, images = [own.name for own in columns if own.is_free_text], IMAGE in pushes and IMAGE not in facts
    heats = heat_maps(answer, batch[IMAGE].to_numpy(), outputs) if images else None
    return [
        Reasons(
            places[row],
            values[row],
            typical[row],
            dict(zip(pushes, own, strict=True)),
            {IMAGE: "the image"} | {name: said[row] for name, said in facts.items()},
            {name: blot_contacts(batch[name].iloc[row]) for name in texts},
            [word for name in texts for word in word_pushes(answer, batch.iloc[[row]], name, places[row])],
            None if heats is None else batch[IMAGE].iloc[row],
            None if heats is None else heats[row],
        )
        for row, own in enumerate(pushes.to_numpy().tolist())
    ]


def statements(column: InputColumn, values: pd.Series) -> list[str]:
    """What follows the column's name. A category that the model does not know may be a name, so it is not quoted."""
    if isinstance(column, CategoryColumn):
        unknown, verb = {*unknown_categories(values, column)}, "has" if column.format.separator else "is"
        shown = mask_contacts if column.is_text else str
        return [
            "is empty" if not cell else "as worded" if column.is_free_text
            else "is unknown to the model" if cell in unknown else f"{verb} {shown(cell)[:60]}"
            for cell in values.tolist()
        ]  # fmt: skip
    return ["is empty" if value != value else f"is {_as_written(column, value)}" for value in values.tolist()]


def _as_written(column: InputColumn, value: float) -> str:
    own = column.format
    if column.kind == "boolean":
        return "yes" if value else "no"
    if column.kind == "date":
        return str(np.datetime64(round(value * 1440), "m")).replace("T", " ").removesuffix(" 00:00")
    if own.duration:
        return f"{significant(value * 24, 3)} hours"
    return f"{100 * value:.6g}%" if own.unit == "%" else f"{value:.10g} {own.unit}".strip()
