"""Reads a column of numbers to predict, and says what is odd about them."""

from typing import Any

import numpy as np
import pandas as pd

from steadfit.data.checks.amounts import are_set_apart
from steadfit.data.examples import TRAIN, Examples, Target
from steadfit.data.guess.columns import guess_column
from steadfit.data.read.tables.table import Table, row_name
from steadfit.data.read.tables.values import Distinct, distinct, read_numeric
from steadfit.errors import SettingError, UserError, setting_line
from steadfit.inputs.table.names import quoted
from steadfit.metrics.interface import significant
from steadfit.schema.dataset import DatasetSettings
from steadfit.schema.inputs import ColumnFormat
from steadfit.schema.processed import DatasetInfo, Finding, finding_for
from steadfit.tasks.regression.coding import near_range, ranges

LARGEST = 1e30  # the fourth power of an error still has to be a number
MOST_CODES, FEWEST_LEVELS = 4, 5  # codes for no data, or slips, at each end; and different real values between them
LONGEST_MARK = 20  # characters. A longer text may be a private note, and is not quoted.
INFINITE = r"(?i)[+-]?(?:inf|infinity|∞)"


def read_numbers(table: Table, name: str, as_written: bool) -> Target:
    """`as_written` takes every number for a target, even one that looks like a code for no data."""
    table.refuse_unsaved_formulas(name)
    texts = distinct(table, name)
    values, column_format = read_numeric(table, texts, "number", guess_column(table, name, "number").format)
    values[np.abs(values) > LARGEST] = np.nan
    odd = np.isnan(values) & ~texts.empty
    if odd.sum() >= np.isfinite(values).sum() and texts.counts[odd].sum() >= texts.counts[np.isfinite(values)].sum():
        cause = f"{table.cell(name, texts.first_row(odd))} is not a number, nor are most cells there"
        raise UserError(f"{cause if odd.any() else f'column {name!r} is empty'}. Name a column of numbers.", "target")
    findings = _unparsed(table, texts, odd)
    if codes := () if as_written else missing_codes(values[texts.codes], table.cells.drop(columns=name)):
        rows = [*map(row_name, table.cells.index[np.isin(values, codes)[texts.codes]])]
        message = (
            f'"{name}" is {" or ".join(f"{code:.15g}" for code in codes)} in {len(rows):,} rows, far from all other '
            "targets. That is taken for a code for no data, and they are left out. If it is real, call the target a "
            "number in `types`."
        )
        findings += finding_for("missing_codes", "warning", message, rows, beside_scores=True, rows_left_out=len(rows))
        values[np.isin(values, codes)] = np.nan
    labelled = np.isfinite(values)[texts.codes]
    y, column_format = values[texts.codes][labelled], column_format.model_copy(update={"missing_codes": codes})
    return Target(labelled, y, y, ranges(y), findings, column_format, "regression", y)


def missing_codes(numbers: np.ndarray, inputs: pd.DataFrame) -> tuple[float, ...]:
    """Values that repeat, and lie further from the others than those span, or alone below 0.

    One that the inputs point to is real, as a time limit is. So is 0, however far the others are.
    """
    levels, counts = np.unique(numbers[np.isfinite(numbers)], return_counts=True)
    ends = min(MOST_CODES, (len(levels) - FEWEST_LEVELS + 1) // 2)
    if ends < 1:
        return ()
    inner = levels[ends:-ends]
    span, steps = np.ptp(inner), np.diff(inner)
    near = levels[(inner[0] - span <= levels) & (levels <= inner[-1] + span)]
    is_far = np.maximum(near[0] - levels, levels - near[-1]) > max(span, 10 * steps.max())
    is_negative = (levels <= -1) & (levels % 1 == 0) & (counts > 2) & (inner[0] >= 0)
    if is_negative.any():
        is_negative &= levels[levels > levels[is_negative][-1]][0] - levels[is_negative][-1] > 5 * np.median(steps)
    suspects = levels[(is_far | is_negative) & (counts > 1) & (counts < counts.sum() / 2) & (levels != 0)]
    return tuple(code for code in suspects.tolist() if code < 0 or not are_set_apart(numbers == code, inputs))


def _unparsed(table: Table, texts: Distinct, odd: np.ndarray) -> list[Finding]:
    """A limit such as <2, or any text that recurs, is no slip: the rows that have it are unlike the others."""
    rows = [*map(row_name, table.cells.index[odd[texts.codes]])]
    is_short = (texts.text.str.len() <= LONGEST_MARK).to_numpy()
    is_mark = odd & is_short & ((texts.counts > 2) | texts.text.str.match(r"[<>≤≥].{0,2}\d").to_numpy())
    marks = texts.text[is_mark].iloc[np.argsort(-texts.counts[is_mark], kind="stable")].tolist()
    what = "infinite or not" if texts.text[odd].str.fullmatch(INFINITE).any() else "not"
    message = f'"{texts.name}" is {what} a usable number in {len(rows):,} of the rows. Such a cell counts as empty.'
    if marks:
        message += (
            f" They hold {quoted(marks)}. The model never learns such targets, and the scores and intervals leave "
            "them out, so both are too good for new rows. If you know a fair number for them, write it in."
        )
    return finding_for("unparsed_targets", "warning", message, rows, beside_scores=bool(marks), rows_left_out=len(rows))


def read_new_numbers(table: Table, name: str, column_format: ColumnFormat) -> list[str]:
    """Each as Python writes it, and "" for none."""
    table.refuse_unsaved_formulas(name)
    values, _ = read_numeric(table, texts := distinct(table, name), "number", column_format)
    values[np.isin(values, column_format.missing_codes)] = np.nan
    return [repr(value) if abs(value) <= LARGEST else "" for value in values[texts.codes].tolist()]


def number_ranges(examples: Examples) -> tuple[list[str], np.ndarray]:
    y = examples.rows["target"]
    if y.nunique() < 2:
        raise SettingError(f"is {y.iloc[0]:g} in every example, so there is nothing to predict.", "target")
    ends = y.groupby(strata := ranges(y.to_numpy())).agg(["min", "max"]).to_numpy()
    return [" to ".join(dict.fromkeys(map(significant, pair))) for pair in ends], strata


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
    written = info.target_format or ColumnFormat()
    unit = {"": "", "%": ", with 25% as 0.25"}.get(written.unit, f", in {written.unit}")
    unit = ", in days" if written.duration else unit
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
