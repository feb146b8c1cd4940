"""Gathers the reasons for each answer: the pushes of columns and words, and a heat map of any image."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from steadfit.explain.answer import Answer
from steadfit.explain.heat_maps import heat_maps
from steadfit.explain.pushes import Word, column_pushes, word_pushes
from steadfit.inputs.batch import Batch
from steadfit.inputs.table.features import unknown_categories
from steadfit.inputs.text.contacts import blot_contacts, mask_contacts
from steadfit.metrics.interface import significant
from steadfit.schema.inputs import IMAGE, CategoryColumn, InputColumn, columns_of


@dataclass(frozen=True)
class Reasons:
    """Why the model gives its answer for one example."""

    output: int  # the class or label that is explained, or 0 for a number
    value: float  # its probability, or the number
    threshold: float | None = None  # above which that probability makes it the answer
    typical: float | None = None  # the same for a typical row. The pushes lead from there to `value`.
    pushes: dict[str, float] = field(default_factory=dict)  # by column
    facts: dict[str, str] = field(default_factory=dict)  # by column, such as "Contract is Month-to-month"
    texts: dict[str, str] = field(default_factory=dict)
    words: list[Word] = field(default_factory=list)
    pixels: np.ndarray | None = None
    heat: np.ndarray | None = None


def reasons_for(answer: Answer, batch: Batch, outputs: np.ndarray) -> list[Reasons]:
    values, places = answer.of(batch, outputs).tolist(), outputs.tolist()
    if isinstance(batch, np.ndarray):
        each = zip(places, values, batch, heat_maps(answer, batch, outputs), strict=True)
        return [
            Reasons(output, value, answer.threshold(output), pixels=pixels, heat=heat)
            for output, value, pixels, heat in each
        ]
    columns = columns_of([fold.input for fold in answer.folds])
    pushes, typical = column_pushes(answer, batch, outputs)
    said = {column.name: statements(column, batch[column.name]) for column in columns}
    texts = [column.name for column in columns if column.is_free_text]
    has_image = IMAGE in pushes and IMAGE not in said  # a plain column may have that name too
    heats = heat_maps(answer, batch[IMAGE].to_numpy(), outputs) if has_image else None
    return [
        Reasons(
            output=places[row],
            value=values[row],
            threshold=answer.threshold(places[row]),
            typical=typical[row],
            pushes=dict(zip(pushes, row_pushes, strict=True)),
            facts={IMAGE: "the image"} | {name: f"{name} {by_row[row]}" for name, by_row in said.items()},
            texts={name: blot_contacts(batch[name].iloc[row]) for name in texts},
            words=[word for name in texts for word in word_pushes(answer, batch.iloc[[row]], name, places[row])],
            pixels=None if heats is None else batch[IMAGE].iloc[row],
            heat=None if heats is None else heats[row],
        )
        for row, row_pushes in enumerate(pushes.to_numpy().tolist())
    ]


def statements(column: InputColumn, values: pd.Series) -> list[str]:
    """Returns the words that follow the column's name for each value, such as "is 12"."""
    if isinstance(column, CategoryColumn):
        unknown = {*unknown_categories(values, column)}
        return [_about_category(column, cell, cell in unknown) for cell in values.tolist()]
    return ["is empty" if pd.isna(value) else f"is {_as_written(column, value)}" for value in values.tolist()]


def _about_category(column: CategoryColumn, cell: str, is_unknown: bool) -> str:
    if not cell:
        return "is empty"
    if column.is_free_text:
        return "as worded"
    if is_unknown:
        return "is unknown to the model"  # it may be a person's name, so it is not quoted
    shown = mask_contacts(cell) if column.is_text else str(cell)
    return f"{'has' if column.format.separator else 'is'} {shown[:60]}"


def _as_written(column: InputColumn, value: float) -> str:
    if column.kind == "boolean":
        return "yes" if value else "no"
    if column.kind == "date":
        return str(np.datetime64(round(value * 1440), "m")).replace("T", " ").removesuffix(" 00:00")
    if column.format.duration:
        return f"{significant(value * 24, 3)} hours"
    unit = column.format.unit
    return f"{100 * value:.6g}%" if unit == "%" else f"{value:.10g} {unit}".strip()
