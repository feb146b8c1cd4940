"""What the audit says about a table. Each function gives no finding when there is nothing to say."""

import io
from collections.abc import Iterable
from typing import Any, Literal

import pandas as pd
from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from steadfit.errors import UserError
from steadfit.data.tables.table import Table
from steadfit.data.tables.columns import Column
from steadfit.schema.processed import Finding

MAX_ITEMS = 1000


def layout(table: Table) -> list[Finding]:
    sheets = [table.sheet] if table.sheet else []
    rows = _rows(table.skipped)
    return [
        *_finding("sheet", "note", f"Read the sheet {_list(sheets)}. The `sheet` setting picks another.", sheets),
        *_finding("skipped_rows", "note", f"Left out {_count(rows, 'row')} of totals or repeated headers.", rows),
    ]


def unlabelled(target: str, numbers: Iterable[int]) -> list[Finding]:
    rows = _rows(numbers)
    return _finding("no_target", "note", f'Left out {_count(rows, "row")} with no value for "{target}".', rows)


def gap_like_classes(names: list[str]) -> list[Finding]:
    message = f"{_list(names)} counts as a class. If it stands for an unknown class, empty those cells."
    return _finding("gap_like_class", "warning", message, names)


def merged_spellings(
    table: Table, categories: dict[str, pd.Categorical], level: Literal["note", "warning"]
) -> list[Finding]:
    items = []
    for name, values in categories.items():
        if table.cells[name].nunique() > len(values.categories):
            pairs = pd.DataFrame({"cell": table.cells[name].array, "value": values}).drop_duplicates()
            merged = pairs[pairs["value"].duplicated(keep=False)].itertuples(index=False)
            items += [f'{name}: "{cell}" as "{value}"' for cell, value in merged if cell != value]
    message = f"Spellings that differ only by spaces or letter case count as one value, such as {''.join(items[:1])}."
    return _finding("spellings", level, f"{message} If they differ in meaning, rename one.", items)


def stray_cells(table: Table, column: Column) -> list[Finding]:
    cells = table.cells[column.name].iloc[column.stray_rows]
    items = [f'row {row}: "{text[:60]}"' for row, text in cells.items()]
    message = (
        f'Column "{column.name}" holds {column.kind}s. Read {_count(items, "cell")} with other text as empty, '
        f"starting at {''.join(items[:1])}."
    )
    return _finding("stray_cells", "warning", message, items)


def identifiers(names: list[str], keep: list[str]) -> list[Finding]:
    message = f"Left out of the inputs as identifiers, which travel with the predictions: {_list(names)}."
    return _finding("identifiers", "note", message + _override(names, keep), names)


def free_text(names: list[str], keep: list[str]) -> list[Finding]:
    message = f"Left out of the inputs as free text: {_list(names)}."
    return _finding("free_text", "note", message + _override(names, keep), names)


def groups(name: str, count: int, others: list[str] | None) -> list[Finding]:
    """`others` are the identifiers that also repeat, or None if the user chose the group."""
    message = f'Rows with the same "{name}" stay in one split: {count:,} groups.'
    if others is not None:
        message += " It was chosen as an identifier that repeats; `group: false` turns this off."
    if others:
        message += f" `group` could also name {_list(others)}."
    return _finding("groups", "note", message, [name])


def few_identifiers(names: list[str]) -> list[Finding]:
    message = (
        f"Used as categories, with too few different values to be the group: {_list(names)}. "
        "If the model must work on new values of one, name it in `group`."
    )
    return _finding("few_identifiers", "note", message, names)


def natural_repeats(rows: int, different: int) -> list[Finding]:
    message = (
        f"The {rows:,} rows have only {different:,} different sets of inputs. They repeat by nature, "
        "so equal rows may fall in different splits."
    )
    return [Finding(kind="natural_repeats", level="note", message=message)]


def constant_columns(names: list[str]) -> list[Finding]:
    message = f"Left out of the inputs as the same in every training row: {_list(names)}."
    return _finding("constant_columns", "note", message, names)


def emptiness_giveaways(names: list[str], keep: list[str]) -> list[Finding]:
    message = f"Left out of the inputs for giving away the target by being empty or not: {_list(names)}."
    return _finding("emptiness_giveaway", "warning", message + _override(names, keep), names)


def value_giveaways(scores: dict[str, float], ignore: list[str]) -> list[Finding]:
    columns = ", ".join(f'"{name}" ({score:.0%})' for name, score in list(scores.items())[:8])
    message = (
        f"One column alone nearly gives away the target, by balanced accuracy on the training rows: {columns}. "
        "If it is not known at the time of prediction, the scores are too good: leave it out."
    )
    fix = _setting("ignore", [*ignore, *scores])
    return _finding("value_giveaway", "warning", message, list(scores), fix=fix, beside_scores=True)


def rare_categories(names: list[str], limit: int) -> list[Finding]:
    message = f"Only the {limit} commonest categories are told apart in {_list(names)}."
    return _finding("rare_categories", "note", message, names)


def no_inputs(place: str, reasons: dict[str, list[str]]) -> UserError:
    causes = "".join(f" Left out as {reason}: {_list(names)}." for reason, names in reasons.items() if names)
    return UserError(
        f"{place}: no column is left to learn from.{causes} Add columns that vary, or change `ignore` or `keep`."
    )


def _finding(
    kind: str, level: Literal["note", "warning"], message: str, items: list[str], **more: Any
) -> list[Finding]:
    return [Finding(kind=kind, level=level, message=message, items=items[:MAX_ITEMS], **more)] if items else []


def _override(names: list[str], keep: list[str]) -> str:
    return f" `{_setting('keep', [*keep, *names[:1]])}` would use {'it' if len(names) == 1 else 'the first'}."


def _setting(key: str, names: list[str]) -> str:
    """One line of YAML. The quotes keep `no`, `010` and `a, b` as they are for every parser."""
    yaml = YAML()
    yaml.default_flow_style, yaml.width = True, 10**9
    text = io.StringIO()
    yaml.dump([DoubleQuotedScalarString(name) for name in names], text)
    return f"{key}: {text.getvalue().strip()}"


def _list(names: list[str]) -> str:
    return ", ".join(f'"{name}"' for name in names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")


def _count(items: list[str], noun: str) -> str:
    return f"{len(items):,} {noun}{'s' * (len(items) != 1)}"


def _rows(numbers: Iterable[int]) -> list[str]:
    return [f"row {number}" for number in numbers]
