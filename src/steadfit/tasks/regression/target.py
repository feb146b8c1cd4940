"""Reads a column of numbers to predict, and says what is odd about them."""

from typing import Any

import numpy as np

from steadfit.errors import SettingError, UserError, setting_line
from steadfit.metrics.interface import significant
from steadfit.schema.dataset import DatasetSettings
from steadfit.schema.inputs import ColumnFormat
from steadfit.schema.processed import DatasetInfo, Finding
from steadfit.sources.examples import TRAIN, Examples, Target
from steadfit.sources.tables.audit import finding_for
from steadfit.sources.tables.columns import guess_column
from steadfit.sources.tables.table import Table, row_name
from steadfit.sources.tables.values import distinct, read_numeric
from steadfit.tasks.regression.coding import near_range, ranges

LARGEST = 1e30  # the fourth power of an error still has to be a number
INFINITE = r"(?i)[+-]?(?:inf|infinity|∞)"


def read_numbers(table: Table, name: str) -> Target:
    table.refuse_unsaved_formulas(name)
    guess = guess_column(table, name, "number")
    texts = guess.texts
    values, column_format = read_numeric(table, texts, "number", guess.format)
    values[np.abs(values) > LARGEST] = np.nan
    odd = np.isnan(values) & ~texts.empty
    if texts.counts[odd].sum() >= texts.counts[np.isfinite(values)].sum():
        cause = f"{table.cell(name, texts.first_row(odd))} is not a number, nor are most cells there"
        raise UserError(f"{cause if odd.any() else f'column {name!r} is empty'}. Name a column of numbers.", "target")
    rows = [*map(row_name, table.cells.index[odd[texts.codes]])]
    infinite = "infinite or " * bool(texts.text[odd].str.fullmatch(INFINITE).any())
    message = f'"{name}" is {infinite}not a usable number in {len(rows):,} of the rows. Such a cell counts as empty.'
    labelled = np.isfinite(values)[texts.codes]
    y = values[texts.codes][labelled]
    findings = finding_for("unparsed_targets", "warning", message, rows)
    return Target(labelled, y, y, ranges(y), findings, column_format, "regression", y)


def read_new_numbers(table: Table, name: str, column_format: ColumnFormat) -> list[str]:
    """Each as Python writes it, and "" for none."""
    table.refuse_unsaved_formulas(name)
    values, _ = read_numeric(table, texts := distinct(table, name), "number", column_format)
    return [repr(value) if abs(value) <= LARGEST else "" for value in values[texts.codes].tolist()]


def number_ranges(examples: Examples) -> tuple[list[str], np.ndarray]:
    y = examples.rows["target"]
    if y.nunique() < 2:
        raise SettingError(f"is {y.iloc[0]:g} in every example, so there is nothing to predict.", "target")
    ends = y.groupby(strata := ranges(y.to_numpy())).agg(["min", "max"]).to_numpy()
    return [" to ".join(dict.fromkeys(map(significant, own))) for own in ends], strata


def describe(examples: Examples, folds: np.ndarray, settings: DatasetSettings) -> dict[str, Any]:
    y = examples.rows["target"].to_numpy()
    if not all(np.ptp(y[split == TRAIN]) for split in folds):
        raise SettingError("is the same in all training examples of a fold, so there is nothing to learn.", "target")
    return {
        "task": "regression",
        "target_format": examples.target_format,
        "ranges": number_ranges(examples)[0],
        "mean": y[folds[0] == TRAIN].mean(),
    }


def audit_numbers(info: DatasetInfo, examples: Examples, folds: np.ndarray, settings: DatasetSettings) -> list[Finding]:
    y, names = examples.rows["target"].to_numpy(), examples.rows["name"]
    own = info.target_format or ColumnFormat()
    unit = ", in days" if own.duration else ", with 25% as 0.25" if own.unit == "%" else own.unit and f", in {own.unit}"
    message = (
        f"The task is regression: the target is a number from {significant(y.min())} to {significant(y.max())}{unit}."
    )
    way = " If its values are classes, set `task: classification`." * (
        settings.task == "auto" and not settings.source.public
    )
    low, high = near_range(y)
    far = names[(y < low) | (y > high)].tolist()
    warning = (
        f"Targets far from all the others: {len(far):,}, such as {significant(y[np.abs(y - np.median(y)).argmax()])}. "
        "Training caps them, but they carry the scores. If they are mistakes, correct them or leave them out."
    )
    fix = setting_line("exclude", [*settings.exclude, *far[:50]])
    return [
        Finding(kind="task", level="note", message=message + way),
        *finding_for("far_off_targets", "warning", warning, far, fix=fix, beside_scores=True),
    ]
