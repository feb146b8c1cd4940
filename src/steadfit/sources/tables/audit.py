"""What the audit says about a table's rows and columns."""

import json
from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
import pandas as pd

from steadfit.errors import setting_line
from steadfit.inputs.table import encoding
from steadfit.inputs.table.formulas import giveaways
from steadfit.inputs.table.leakage import (
    as_classes,
    filled_for_some_classes,
    leaking_by_missingness,
    samples_for,
    value_leakage,
)
from steadfit.inputs.table.text import quoted
from steadfit.inputs.text.contacts import mask_contacts
from steadfit.schema.inputs import CategoryColumn, NumericColumn, StoredColumn, StoredTable, TableInput
from steadfit.schema.processed import Finding
from steadfit.sources.tables.columns import MANY, id_named
from steadfit.sources.tables.numbers import split_magnitudes
from steadfit.sources.tables.table import Row, Table, row_name
from steadfit.sources.tables.texts import text_leakage
from steadfit.sources.tables.values import distinct

Level = Literal["note", "warning"]

MAX_ITEMS = 1000


def audit_rows(table: Table, targets: list[str], labelled: np.ndarray) -> list[Finding]:
    """`table` still has its unlabelled rows."""
    sheets = [table.sheet] if table.sheet else []
    target = "answer for some label" if targets[1:] else f'"{targets[0]}"'
    skipped, unlabelled = _rows(table.skipped), _rows(table.cells.index[~labelled])
    return [
        *finding_for("sheet", "note", f"Read the sheet {quoted(sheets)}. The `sheet` setting picks another.", sheets),
        *finding_for(
            "skipped_rows", "note", f"Left out {_count(skipped, 'row')} of totals, notes or further headers.", skipped
        ),
        *finding_for("no_target", "note", f"Left out {_count(unlabelled, 'row')} with no {target}.", unlabelled),
    ]


def notes_as_classes(table: Table, target: str, notes: np.ndarray) -> list[Finding]:
    rows = _rows(table.cells.index[notes])
    message = f'In {_count(rows, "row")}, "{target}" holds a remark and no class. Such a cell counts as empty.'
    return finding_for("notes_as_classes", "warning", message, rows)


def audit_left_out(names: dict[str, list[str]], keep: list[str]) -> list[Finding]:
    """`names` has the columns that were left out for each role."""
    unread = "as text that mostly differs from row to row, and is no number, date or prose that steadfit knows"
    findings = []
    for role, kind, reason in (
        ("person", "people", "and of all that is stored, as the names or contact details of people"),
        ("identifier", "identifiers", "as identifiers, which travel with the predictions"),
        ("saved index", "saved_index", "as a saved index, going by its name or its blank header"),
        ("unread text", "unread_text", unread),
    ):
        columns = names.get(role, [])
        message = f"Left out of the inputs {reason}: {quoted(columns)}."
        if role == "unread text":
            advice = (
                " Write numbers as 1234.5 and dates as 2024-01-31, call the column `text` in `types`, or `ignore` it."
            )
            findings += finding_for(kind, "warning", message + advice, columns)
        elif role == "person":
            findings += finding_for(kind, "note", f"{message} If one is not, call it a category in `types`.", columns)
        else:
            findings += finding_for(kind, "note", message + _how_to_keep(columns, keep), columns)
    return findings


def audit_columns(table: Table, stored: StoredTable, frame: pd.DataFrame, codes: list[str]) -> list[Finding]:
    """`codes` names the columns whose numbers were taken for categories."""
    message = (
        f"Read as codes, and so as categories: {quoted(codes)}. If one is a quantity, call it a number in `types`."
    )
    findings = finding_for("numbers_as_codes", "note", message, codes)
    tags = [column.name for column in stored.columns if column.format.separator]
    message = f"Cells hold several values, and each value is an input of its own: {quoted(tags)}."
    findings += finding_for("tags", "note", f"{message} If a cell is one value, give its type in `types`.", tags)
    scaled = [own.name for own in stored.columns if own.format.magnitudes and _has_letters(table, own.name)]
    message = f"Letters such as K and M after a number count as thousands and millions in {quoted(scaled)}."
    findings += finding_for("magnitudes", "note", f"{message} If they are units, write the numbers without.", scaled)
    for kind, how in (("free", "free text"), ("short", "both words and categories")):
        texts = [column.name for column in stored.columns if column.format.text == kind]
        message = f"Read as {how}: {quoted(texts)}. The processed data and the pages hold these cells."
        findings += finding_for(f"{kind}_text", "note", f"{message} `ignore` leaves a column out.", texts)
        tags += texts
    findings += merged_spellings(table.cells, frame.select_dtypes("category").drop(columns=tags), "note")
    for column in stored.columns:
        if column.kind == "category" and not column.format.text:
            findings += _rare_values(column, frame[column.name])
        if column.format.na_digests:
            items = _rows(table.cells.index[unparsed_rows(table, column.name, frame[column.name])])
            message = f'Column "{column.name}" holds {column.kind}s. Read {_count(items, "cell")} with other text'
            findings += finding_for("unparsed_cells", "warning", f"{message} as empty, starting at {items[0]}.", items)
    return findings


def _has_letters(table: Table, name: str) -> bool:
    return bool(split_magnitudes(distinct(table, name).text)[1].max() > 1)


def masked_contacts(name: str, count: int, rows: int) -> list[Finding]:
    message = (
        f'Masked an address, a phone number or another long number in {count:,} of the {rows:,} cells of "{name}". '
        "If those are not private and the model needs them, call the column `verbatim` in `types`."
    )
    return finding_for("masked_contacts", "warning" if count > rows / 4 else "note", message, [name] if count else [])


def _rare_values(column: StoredColumn, values: pd.Series) -> list[Finding]:
    """Text that mostly differs is often a number, a date or a list that was not understood."""
    counts = encoding.category_counts(values, column.format.separator)
    rare = counts[counts <= 2]
    message = (
        f'Column "{column.name}" was read as {len(counts):,} categories, and {len(rare):,} of them occur only once or '
        "twice, which teaches the model little. If they are numbers or dates, write them as 1234.5 or 2024-01-31. "
        "If a cell holds several values, call the column `tags` in `types`."
    )
    level: Level = "warning" if rare.sum() > counts.sum() / 10 else "note"
    return finding_for("rare_values", level, message, [column.name] if len(rare) >= MANY else [])


def unparsed_rows(table: Table, name: str, values: pd.Series) -> np.ndarray:
    """Whether each cell of a numeric column holds text that was read as empty."""
    texts = distinct(table, name)
    return values.isna().to_numpy() & ~texts.empty[texts.codes]


def audit_groups(groups: list[str] | None, names: list[str], automatic: bool, stored: StoredTable) -> list[Finding]:
    """`names` has the group's column, and then the other identifiers that repeat."""
    if groups is None:
        few = [c.name for c in stored.columns if automatic and c.kind == "category" and id_named(c.name) and not c.keep]
        message = (
            f"Used as categories, with too few different values to be the group: {quoted(few)}. "
            "If the model must work on new values of one, name it in `group`."
        )
        return finding_for("few_identifiers", "note", message, few)
    message = f'Rows with the same "{names[0]}" stay in one split: {len(set(groups)):,} groups.'
    if automatic:
        message += " It was chosen as an identifier that repeats; `group: false` turns this off."
    if names[1:]:
        message += f" `group` could also name {quoted(names[1:])}."
    return finding_for("groups", "note", message, names[:1])


def returning_groups(name: str, by: str | None) -> Finding:
    """For an automatic group, where the user has chosen the splits."""
    message = (
        f'Rows with the same "{name}" may be in different splits, so the scores hold for a mix of known and new ones. '
        "To score only new ones, name it in `group`. That leaves their other rows out of training."
    )
    fix = f"group: {json.dumps(name, ensure_ascii=False)}"
    level: Level = "note" if by else "warning"
    return Finding(kind="returning_groups", level=level, message=message, items=[name], fix=fix, beside_scores=not by)


def split_by(name: str, is_series: bool) -> Finding:
    message = f'The latest rows by "{name}" are held out.'
    if is_series:
        message += (
            " Neighbouring rows are far more alike than chance, so the intervals count stretches instead of rows."
        )
    return Finding(kind="split_by", level="note", message=message, items=[name])


def natural_repeats(copies: np.ndarray) -> Finding:
    message = (
        f"The {len(copies):,} rows have only {copies.max() + 1:,} different sets of inputs. They repeat by nature, "
        "so equal rows may fall in different splits."
    )
    return Finding(kind="natural_repeats", level="note", message=message)


def audit_encodings(
    table: Table,
    frame: pd.DataFrame,
    y: np.ndarray,
    units: np.ndarray,
    folds: list[tuple[np.ndarray, TableInput]],
    ignore: list[str],
    keep: list[str],
) -> list[Finding]:
    """Reports what holds in any fold. Each comes with its training rows, and the encoding fitted on them."""
    constant: list[str] = []
    leaking: list[str] = []
    capped: list[str] = []
    one_sided: list[str] = []
    far_off: dict[str, set[int]] = {}
    scores: dict[str, float] = {}
    numbers, y = y if y.dtype.kind == "f" else None, as_classes(y)
    what = "the target" if y.ndim == 1 else "a label"
    for train, spec in folds:
        used, leaks = set(spec.column_names), leaking_by_missingness(frame.take(train), y[train])
        if y.ndim == 1:  # among many labels, chance would often give a few empty cells to one
            sided = filled_for_some_classes(frame.take(train), y[train], units[train])
            one_sided += [name for name in sided if name in used]
        samples = samples_for(frame.take(train), y[train]) if numbers is None else {}
        for column in spec.columns:
            if (
                isinstance(column, CategoryColumn)
                and len(column.known) == encoding.MAX_CATEGORIES
                and not column.format.text
            ):
                counts = encoding.category_counts(frame[column.name].take(train), column.format.separator)
                capped += [column.name] * int((counts > 0).sum() > encoding.MAX_CATEGORIES)
            if isinstance(column, NumericColumn) and column.limits:
                far = np.flatnonzero(~frame[column.name].between(*column.limits) & frame[column.name].notna())
                far_off.setdefault(column.name, set()).update(far.tolist())
        for name in frame.columns if len(frame.columns) > 1 or not spec.is_one_text else []:
            values = frame[name]
            if name not in used:
                (leaking if name in leaks and not encoding.is_constant(values.take(train)) else constant).append(name)
                continue
            sample, classes = samples.get(name, (train[:0], None))
            if samples and (score := value_leakage(values.take(train[sample]), classes, units[train[sample]])):
                scores[name] = max(score, scores.get(name, 0))

    (train, spec), y = folds[0], y if y.ndim == 1 else y[:, y[folds[0][0]].sum(axis=0).argmax()]
    for name in (own.name for own in spec.columns if own.format.text and not spec.is_one_text):
        if score := text_leakage(frame[name].take(train), (y if numbers is None else numbers)[train], units[train]):
            scores[name] = score
    constant, leaking, capped, one_sided = (list(dict.fromkeys(n)) for n in (constant, leaking, capped, one_sided))
    left_out = "Left out of the inputs" + ", in one fold or more," * (len(folds) > 1)
    message = f"{left_out} as the same in every training row, or different in each: {quoted(constant)}."
    findings = finding_for("constant_columns", "note", message, constant)
    message = f"{left_out} for leaking the target by being empty or not: {quoted(leaking)}."
    findings += finding_for("missingness_leakage", "warning", message + _how_to_keep(leaking, keep), leaking)
    columns = ", ".join(f'"{name}" ({score:.0%})' for name, score in list(scores.items())[:8])
    message = (
        f"Possible leakage. One column alone predicts {what}{', by balanced accuracy' * (numbers is None)} "
        f"on training rows: {columns}. "
        "If it is not known at the time of prediction, the scores are too good: leave it out."
    )
    fix = setting_line("ignore", [*ignore, *scores])
    findings += finding_for("value_leakage", "warning", message, list(scores), fix=fix, beside_scores=True)
    if numbers is not None:
        findings += _giveaways(giveaways(frame[spec.column_names].take(train), numbers[train]), ignore)
    message = (
        f"Possible leakage. Filled, or empty, for some {'classes' if numbers is None else 'targets'} and never for "
        f"the others: {quoted(one_sided)}. "
        "If that is not known at the time of prediction, the scores are too good: leave it out."
    )
    fix = setting_line("ignore", list(dict.fromkeys([*ignore, *scores, *one_sided])))
    findings += finding_for("one_sided_columns", "warning", message, one_sided, fix=fix, beside_scores=True)
    for name, positions in far_off.items():
        items = [f'{row_name(row)}: "{text[:60]}"' for row, text in table.cells[name].iloc[sorted(positions)].items()]
        message = (
            f'Column "{name}" has {_count(items, "cell")} far from the others, from {"".join(items[:1])}. '
            "Such values are capped. If they stand for no data, empty those cells."
        )
        findings += finding_for("far_off_values", "warning", message, items)
    message = f"Only the {encoding.MAX_CATEGORIES} commonest categories are told apart in {quoted(capped)}."
    return findings + finding_for("rare_categories", "note", message, capped)


def _giveaways(sets: list[list[str]], ignore: list[str]) -> list[Finding]:
    names = [name for own in sets for name in own]
    ways = "; and ".join(f"from {quoted(own)} {'together' if own[1:] else 'alone'}" for own in sets[:8])
    message = (
        f"Possible leakage. On training rows the target follows {ways}. "
        "If that is not known at the time of prediction, the scores are too good: leave it out."
    )
    fix = setting_line("ignore", [*ignore, *names])
    return finding_for("value_leakage", "warning", message, names, fix=fix, beside_scores=True)


def merged_spellings(cells: pd.DataFrame, categories: pd.DataFrame, level: Level) -> list[Finding]:
    items = []
    for name, values in categories.items():
        if cells[name].nunique() > len(values.cat.categories):
            pairs = pd.DataFrame({"cell": cells[name].array, "value": values}).drop_duplicates()
            merged = pairs[pairs["value"].duplicated(keep=False)].itertuples(index=False)
            items += [mask_contacts(f'{name}: "{cell}" as "{value}"') for cell, value in merged if cell != value]
    message = f"Spellings that differ only in form count as one value, such as {''.join(items[:1])}."
    return finding_for("spellings", level, f"{message} If they differ in meaning, rename one.", items)


def finding_for(kind: str, level: Level, message: str, items: list[str], **more: Any) -> list[Finding]:
    """One finding, or none if there are no items."""
    return [Finding(kind=kind, level=level, message=message, items=items[:MAX_ITEMS], **more)] if items else []


def _how_to_keep(names: list[str], keep: list[str]) -> str:
    return f" `{setting_line('keep', [*keep, *names[:1]])}` would use {'it' if len(names) == 1 else 'the first'}."


def _count(items: list[str], noun: str) -> str:
    return f"{len(items):,} {noun}{'s' * (len(items) != 1)}"


def _rows(rows: Iterable[Row]) -> list[str]:
    return list(map(row_name, rows))
