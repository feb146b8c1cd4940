"""Reads a column of numbers to predict: a dataset's, or that of new examples for a model."""

import numpy as np
import pandas as pd

from steadfit.data.checks.amounts import are_set_apart
from steadfit.data.examples import TargetColumn
from steadfit.data.guess.columns import guess_column
from steadfit.data.read.tables.table import Table
from steadfit.data.read.tables.values import Distinct, distinct, read_numeric
from steadfit.errors import UserError
from steadfit.inputs.table.names import quoted
from steadfit.schema.inputs import ColumnFormat
from steadfit.schema.processed import Finding, finding_for
from steadfit.targets import Targets

LARGEST = 1e30  # the fourth power of an error still has to be a number
MOST_CODES = 4  # so many of the lowest values, and of the highest, may be codes for no data or slips
FEWEST_LEVELS = 5  # different real values that have to lie between those
LONGEST_MARK = 20  # characters. A longer text may be a private note, and is not quoted.
INFINITE = r"(?i)[+-]?(?:inf|infinity|∞)"


def read_numbers(table: Table, name: str, as_written: bool) -> TargetColumn:
    """`as_written` takes every number for a target, even one that looks like a code for no data."""
    table.refuse_unsaved_formulas(name)
    texts = distinct(table, name)
    values, column_format = read_numeric(texts, "number", guess_column(table, name, "number").format)
    values[np.abs(values) > LARGEST] = np.nan
    odd = np.isnan(values) & ~texts.empty
    if odd.sum() >= np.isfinite(values).sum() and texts.counts[odd].sum() >= texts.counts[np.isfinite(values)].sum():
        cause = f"{texts.cell(odd)} is not a number, nor are most cells there"
        raise UserError(f"{cause if odd.any() else f'column {name!r} is empty'}. Name a column of numbers.", "target")
    findings = _unparsed(texts, odd)
    codes = () if as_written else missing_codes(values[texts.codes], table.cells.drop(columns=name))
    if codes:
        rows = table.row_names(np.isin(values, codes)[texts.codes])
        message = (
            f'"{name}" is {" or ".join(f"{code:.15g}" for code in codes)} in {len(rows):,} rows, far from all other '
            "targets. That is taken for a code for no data, and they are left out. If it is real, call the target a "
            "number in `types`."
        )
        findings += finding_for("missing_codes", "warning", message, rows, beside_scores=True, rows_left_out=len(rows))
        values[np.isin(values, codes)] = np.nan
    labelled = np.isfinite(values)[texts.codes]
    y = values[texts.codes][labelled]
    column_format = column_format.model_copy(update={"missing_codes": codes})
    return TargetColumn(labelled, y, y, Targets.of("numbers", y), findings, column_format)


def missing_codes(numbers: np.ndarray, inputs: pd.DataFrame) -> tuple[float, ...]:
    """Finds codes for no data, such as -999: they repeat, and lie far from the other values or alone below 0.

    A value whose rows have different inputs is real, as a time limit is. So is 0, however far the others are.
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


def _unparsed(texts: Distinct, odd: np.ndarray) -> list[Finding]:
    """Reports targets that are no numbers. A limit such as <2, or text that recurs, also biases the scores."""
    rows = texts.table.row_names(odd[texts.codes])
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
    """Returns each row's number as Python writes it, or "" for none."""
    table.refuse_unsaved_formulas(name)
    texts = distinct(table, name)
    values, _ = read_numeric(texts, "number", column_format)
    values[np.isin(values, column_format.missing_codes)] = np.nan
    return [repr(value) if abs(value) <= LARGEST else "" for value in values[texts.codes].tolist()]
