"""Reads a column of classes: a dataset's, or that of new examples for a model."""

import io
import re
from contextlib import suppress
from dataclasses import replace
from string import punctuation

import numpy as np
import pandas as pd

from steadfit.data.checks.amounts import is_amount
from steadfit.data.examples import TargetColumn
from steadfit.data.guess.quantities import numeric_kind
from steadfit.data.read.tables.audit import merged_spellings
from steadfit.data.read.tables.categories import choose_match, read_categories
from steadfit.data.read.tables.notation import durations, number_readings, split_magnitudes, split_units
from steadfit.data.read.tables.table import NA_WORDS, Table
from steadfit.data.read.tables.values import MANY, YES_NO, are_booleans, distinct
from steadfit.errors import UserError
from steadfit.inputs.table.names import FALSE, TRUE, canonical, category_key, known_classes, quoted
from steadfit.schema.inputs import ColumnFormat, NumericKind
from steadfit.schema.processed import MAX_CLASSES, ClassValue, Finding, finding_for
from steadfit.targets import Targets

FAR_OFF = 5  # a numbered class is odd if it lies this many times the others' span away from them


class Quantity(Exception):
    """Raised when a column that was tried as classes turns out to hold amounts."""


def read_classes(table: Table, name: str, as_written: bool, surely: bool) -> TargetColumn:
    """Reads a dataset's classes. `as_written` keeps 01 apart from 1, and `surely` never takes them for amounts."""
    labelled, kind, column_format = _labelled(table, name)
    marks = _missing_marks(table.cells[name][labelled]) if not as_written else []
    findings = _marked_rows(table, name, marks)
    labelled = labelled & ~table.cells[name].isin(marks).to_numpy()
    cells = table.cells[name][labelled]
    surely = surely or as_written
    if not surely and cells.nunique() > MANY and kind is None:  # most measurements may be below a limit
        kind = numeric_kind(distinct(replace(table, cells=cells.drop_duplicates().to_frame()), name))[0]
    if kind == "number" and not surely and not 1 < cells.nunique() <= MAX_CLASSES:
        raise Quantity
    labels = read_categories(cells, choose_match(cells)) if as_written else _read_classes(cells, name, surely)
    names = pd.Series(labels.categories)
    in_order = labels
    if kind == "number":
        numbers = _numbers_in(names, column_format)
        in_order = labels.reorder_categories(names[np.argsort(numbers, kind="stable")], ordered=True)
        is_spread = _are_spread_like_amounts(numbers, np.bincount(labels.codes))
        if not surely and (is_spread or is_amount(numbers[labels.codes], table.cells[labelled].drop(columns=name))):
            raise Quantity
    if kind == "date" and len(names) > MANY and not surely:
        if np.isfinite(durations(names, "h:mm")).mean() > 0.5:  # 3:41:07 with no day is how long something took
            raise Quantity
        raise UserError(
            f'column "{name}" holds {len(names):,} different dates, such as {labels[0]}. Predict a number instead, '
            "such as the days until then. If the dates are classes, set `task: classification`.",
            "target",
        )
    values = _class_values(table, name, cells, labels)
    by_class = np.array([values[label] for label in names], object)
    findings += _audit(name, cells, labels)
    if kind == "number" and not as_written and len(names) > 2:
        findings += _numbers_as_classes(name, surely, is_spread)
    learnt = Targets.of("classes", labels.codes.astype(np.int64)).renumbered()
    return TargetColumn(labelled, in_order, by_class[labels.codes], learnt, findings)


def _numbers_in(names: pd.Series, column_format: ColumnFormat) -> np.ndarray:
    if column_format.duration:
        return durations(names, column_format.duration)
    digits, factors = split_magnitudes(names) if column_format.magnitudes else (names, np.ones(1))
    with_point, with_comma = number_readings(split_units(digits, column_format.unit)[0]) * factors
    return np.where(np.isnan(with_point), with_comma, with_point)


def read_new_labels(table: Table, name: str, classes: list[str]) -> list[str]:
    """Returns each row's class as the model spells it, or "". NA among numbers is "", unless it is a class."""
    cells, labelled = table.cells[name], np.zeros(len(table.cells), bool)
    with suppress(UserError):  # no cell has a label
        labelled = _labelled(table, name)[0]
    labelled = labelled & ~cells.isin(_missing_marks(pd.concat([cells, pd.Series(classes)]))).to_numpy()
    known = known_classes(cells.unique().tolist(), classes)
    return [
        classes[known[cell]] if cell in known else cell if has_label else ""
        for cell, has_label in zip(cells.tolist(), labelled, strict=True)
    ]


def _labelled(table: Table, name: str) -> tuple[np.ndarray, NumericKind | None, ColumnFormat]:
    """Which rows have a class, and how the column is written."""
    table.refuse_unsaved_formulas(name)
    texts = distinct(table, name)
    kind, column_format = numeric_kind(texts)
    lower = texts.text.str.lower()
    # Beside numbers or true and false, NA means no class. Beside words it is a class. None is always a class.
    na_is_empty = kind in ("number", "date") or lower.isin(["true", "false"]).any()
    empty = texts.empty & (lower != "none").to_numpy() if na_is_empty else (lower == "").to_numpy()
    if lower.str.fullmatch(r"[^\w.]").sum() < 2:  # SAS and Stata write a full stop, unless the classes are signs
        empty = empty | (lower == ".").to_numpy()
    labelled = ~empty[texts.codes]
    if not labelled.any():
        raise UserError(f'column "{name}" of {table.name} is empty. Name the column of classes.', "target")

    return labelled, kind, column_format


def _class_values(table: Table, name: str, cells: pd.Series, labels: pd.Categorical) -> dict[str, ClassValue]:
    """Returns each class as the value that pandas would read from the source, such as 1 for the text 1."""
    counts = pd.DataFrame({"label": labels, "cell": cells.array}).groupby(["label", "cell"]).size()
    written = dict(counts.sort_values(kind="stable").index.tolist())  # the last, and so the commonest, wins
    if are_booleans(pd.Series(labels.categories)):
        written = {label: label for label in written}
    values: list[ClassValue] = list(written.values())
    typed = None if table.typed is None else table.typed[name].dropna().to_numpy()
    if typed is None or pd.api.types.infer_dtype(typed) != "string":
        values = guess_types(list(written.values()))
    if typed is not None and typed.dtype.kind == "f" and not isinstance(values[0], str):
        values = np.array(list(written.values())).astype(typed.dtype).tolist()
    return dict(zip(written, values, strict=True))


def guess_types(texts: list[str]) -> list[ClassValue]:
    """Converts the texts as `pd.read_csv` would. They stay text if two would become one number, or one infinite."""
    file = io.StringIO(pd.Series(texts, name="class").to_csv(index=False))
    values = pd.read_csv(file, na_filter=False)["class"]
    is_faithful = values.dtype.kind in "biuf" and values.is_unique and np.isfinite(values).all()
    return values.tolist() if is_faithful else list(texts)


def _read_classes(cells: pd.Series, name: str, surely: bool) -> pd.Categorical:
    """Leading zeros and a final full stop make no new class. 1.1 and 1.10 may be one class or two, so the user says."""
    texts = cells.unique().tolist()
    if are_booleans(pd.Series(texts, dtype="str")):
        return read_categories(_in_one_spelling(cells))
    keys = set(map(canonical, texts))
    stopped = [text for text in texts if text.endswith(".") and text != "." and canonical(text[:-1]) in keys]
    cells = cells.mask(cells.isin(stopped), cells.str.removesuffix("."))
    first: dict[str, tuple[str, str]] = {}
    for text in cells.unique().tolist():
        digits = re.sub(r"^\+?0*", "", canonical(text))
        other, other_digits = first.setdefault(category_key(text, "value"), (text, digits))
        if digits != other_digits and float(canonical(text)) % 1:
            if not surely and len(keys) > MANY:
                raise Quantity
            raise UserError(
                f'column "{name}" has both "{other}" and "{text}". If they are one class, write it one way. '
                "If they are two, call the column a category in `types`.",
                "target",
            )
    as_values = {text: category_key(text, "value") for text in texts}
    plain = {text: key for text, key in as_values.items() if key != canonical(text) and key in keys}
    return read_categories(cells.replace(plain), "case" if choose_match(cells) == "case" else "value")


def _in_one_spelling(cells: pd.Series) -> pd.Series:
    """True and 1 become one class, under the commonest word for it."""
    commonest = sorted(cells.value_counts().index, key=lambda text: text.lower() not in YES_NO)
    true, false = (next((text for text in commonest if text.lower() in side), "") for side in (TRUE, FALSE))
    return cells.str.lower().isin(TRUE).map({True: true, False: false}).astype("str")


def _are_spread_like_amounts(numbers: np.ndarray, counts: np.ndarray) -> bool:
    """Whether the different `numbers` and their counts alone show a quantity. If not, `is_amount` asks the inputs."""
    rows_each = counts.mean()
    if (numbers % 1 > 0).any():
        return len(numbers) > 10 or rows_each < 2  # half stars from 0.5 to 5 are classes
    if len(numbers) <= MANY:
        return len(numbers) > 5 and rows_each < 1.5
    numbered = np.nanmax(numbers) <= 1.1 * len(numbers)  # classes 0, 1, 2 and so on
    if rows_each < 3 or numbered:
        return rows_each < 3
    unbroken = np.ptp(numbers) < 1.5 * len(numbers)  # ages from 18 to 65, where codes would leave gaps
    return unbroken or rows_each < 10 or (counts == 1).mean() >= 0.1


def _odd_ones(cells: pd.Series) -> list[str]:
    """The classes that are unlike the others: written with signs where those are words, or a word for no value."""
    names = pd.Series(cells[cells != ""].unique(), dtype="str")
    has_signs = names.str.fullmatch(r"[^\pL\pN]\D*") & names.str.contains(r"[^\pL\pM\pN\s]")
    has_signs &= has_signs.sum() <= 2 <= (~has_signs).sum()
    return names[has_signs | (names.str.lower().isin(NA_WORDS) & names.str.match(r"(?i)n[aui/.]"))].tolist()


def _missing_marks(cells: pd.Series) -> list[str]:
    """Returns the texts that surely mean no class, such as (null) or ?. NA may be North America, and - a result."""
    odd = [name for name in _odd_ones(cells) if not name[0].isalpha() and "none" not in name.lower()]
    marks = [name for name in odd if name.lower() in NA_WORDS or name.strip(punctuation).lower() in NA_WORDS[1:]]
    return marks if all(name in marks or re.search(r"\w", name) for name in odd) else []


def _marked_rows(table: Table, name: str, marks: list[str]) -> list[Finding]:
    rows = table.row_names(table.cells[name].isin(marks))
    message = (
        f'{quoted(marks)} in "{name}" is taken for a missing value, in {len(rows):,} of the rows. If it is a class, '
        "call the target a category in `types`."
    )
    return finding_for("missing_marks", "warning", message, rows, rows_left_out=len(rows))


def _audit(name: str, cells: pd.Series, labels: pd.Categorical) -> list[Finding]:
    names = pd.Series(labels.categories)
    odd = _odd_ones(names)
    numbers = pd.to_numeric(names, errors="coerce")
    if len(names) > 2 and numbers.notna().all():  # such as 99 on a scale from 1 to 7
        furthest = (numbers - numbers.median()).abs().idxmax()
        others = numbers.drop(index=furthest)
        if (others - numbers[furthest]).abs().min() > FAR_OFF * np.ptp(others):
            odd.append(names[furthest])
    message = f"{quoted(odd)} counts as a class. If it stands for an unknown class, empty those cells."
    return [
        *finding_for("gap_like_class", "warning", message, odd, beside_scores=True),
        *merged_spellings(cells.to_frame(name), pd.DataFrame({name: labels}), "warning"),
    ]


def _numbers_as_classes(target: str, is_set: bool, look_like_amounts: bool) -> list[Finding]:
    if is_set and not look_like_amounts:
        return []
    message = f'The task is classification: the numbers in "{target}" are classes. For amounts, set `task: regression`.'
    return finding_for("task", "warning" if is_set else "note", message, [target], beside_scores=is_set)
