"""What the audit says about a table's rows and columns."""

import json
import re

import numpy as np
import pandas as pd

from steadfit.data.guess.columns import REASONS, Guess, names_code
from steadfit.data.read.tables.named import NamedColumns
from steadfit.data.read.tables.notation import split_magnitudes
from steadfit.data.read.tables.table import Table, row_name
from steadfit.data.read.tables.values import MANY, distinct, unparsed_rows
from steadfit.errors import setting_line
from steadfit.inputs.table import encoding
from steadfit.inputs.table.names import name_words, quoted
from steadfit.inputs.text.contacts import mask_contacts
from steadfit.schema.inputs import CategoryColumn, NumericColumn, StoredColumn, StoredTable, TableInput
from steadfit.schema.processed import Finding, Level, finding_for

WEIGHT_NAME = r"(?:sampl(?:e|ing)|survey|design|case|row|instance|person|household|final|fnl|p)(?:weight|wgt|wt)s?"
DAY_NUMBERS = 10_000, 55_000  # a spreadsheet's numbers for the days of the years 1927 to 2050
FINDING_FOR_ROLE = {
    "person": "people",
    "identifier": "identifiers",
    "saved index": "saved_index",
    "unread text": "unread_text",
}


def audit_rows(table: Table, targets: list[str], labelled: np.ndarray, explained: int) -> list[Finding]:
    """Reports the sheet, and the rows that are left out. Other findings have `explained` some unlabelled rows."""
    findings = []
    if table.sheet:
        message = f'Read the sheet "{table.sheet}". The `sheet` setting picks another.'
        findings += finding_for("sheet", "note", message, [table.sheet])
    skipped = [*map(row_name, table.skipped)]
    message = f"Left out {_count(skipped, 'row')} of totals, notes or further headers."
    left_out = len({*table.skipped} - {*table.extra_header_rows})
    findings += finding_for("skipped_rows", "note", message, skipped, rows_left_out=left_out)
    unlabelled = table.row_names(~labelled)
    if len(unlabelled) > explained:
        target = "answer for some label" if targets[1:] else f'"{targets[0]}"'
        message = f"Left out {_count(unlabelled, 'row')} with no {target}."
        findings += finding_for("no_target", "note", message, unlabelled, rows_left_out=len(unlabelled) - explained)
    return findings


def notes_as_classes(table: Table, target: str, notes: np.ndarray) -> list[Finding]:
    rows = table.row_names(notes)
    message = f'In {_count(rows, "row")}, "{target}" holds a remark and no class. Such a cell counts as empty.'
    return finding_for("notes_as_classes", "warning", message, rows)


def audit_left_out(table: Table, named: NamedColumns, by_role: dict[str, list[str]]) -> list[Finding]:
    """Reports the columns that were guessed to be no inputs, and how to change that."""
    findings = []
    for role, names in by_role.items():
        names = [name for name in names if name != named.group]
        advice = {
            "person": "None of their cells is stored. If one is not about people, call it a category in `types`.",
            "unread text": "Write numbers as 1234.5 and dates as 2024-01-31, or call a text `text` in `types`.",
        }.get(role, f"It travels with the predictions.{how_to_keep(names, named.keep)}")
        message = f"Left out of the inputs as {REASONS[role]}: {quoted(names)}. {advice}"
        level: Level = "warning" if role == "unread text" else "note"
        findings += finding_for(FINDING_FOR_ROLE[role], level, message, names)
    main = main_texts_left_out(table, named, by_role)
    message = f"Most of the table's content is in {quoted(main)}, which is left out. The scores are without it."
    return findings + _offering_types("main_input", "warning", message, dict.fromkeys(main, "text"), named)


def main_texts_left_out(table: Table, named: NamedColumns, by_role: dict[str, list[str]]) -> list[str]:
    """Returns a left-out column that holds most of the table's text, if it is wordier than names or addresses."""
    spaces = dict.fromkeys(by_role.get("unread text", []), 2) | dict.fromkeys(by_role.get("person", []), 8)
    top = table.cells.head(1000).drop(columns=[*named.targets, *named.ignore])
    wordy = [name for name in spaces if top[name].str.count(" ").mean() >= spaces[name]]
    size = sum(cells.str.len().sum() for _, cells in top.items()) if wordy else 0
    return [name for name in wordy if top[name].str.len().sum() > size / 2]


def _offering_types(kind: str, level: Level, message: str, types: dict[str, str], named: NamedColumns) -> list[Finding]:
    """A finding that offers these `types`: as the whole setting, or as lines to add if the entry has that key."""
    fix = None if named.types else setting_line("types", types)
    if named.types:
        lines = [f"`{json.dumps(name, ensure_ascii=False)}: {types[name]}`" for name in types]
        message += f" Add under `types`: {', '.join(lines[:8])}"
    return finding_for(kind, level, message, [*types], fix=fix, beside_scores=level == "warning")


def audit_codes(guesses: dict[str, Guess], named: NamedColumns, frame: pd.DataFrame) -> list[Finding]:
    """Reports whole numbers that were taken for categories, and those whose names suggest a code or a date."""
    whole = [name for name in frame if guesses[name].is_whole and name not in named.types]
    codes = [name for name in whole if not guesses[name].kind]
    message = (
        f"Read as codes, and so as categories: {quoted(codes)}. If one is a quantity, call it a number in `types`."
    )
    findings = finding_for("numbers_as_codes", "note", message, codes)
    suggested = {name: "category" for name in whole if name not in codes and names_code(name)}
    for name in whole:
        if name not in codes and "date" in name_words(name) and frame[name].dropna().between(*DAY_NUMBERS).all():
            suggested[name] = "date"
    message = f"Read as quantities, though named like codes or dates: {quoted([*suggested])}. If they are, say so."
    return findings + _offering_types("named_like_codes", "note", message, suggested, named)


def audit_weights(named: NamedColumns, frame: pd.DataFrame) -> list[Finding]:
    """Reports an input that is named like a column of weights. Its cells cannot tell it from a measurement."""
    numbers = [name for name in frame.select_dtypes("number") if not named.weight and name not in named.keep]
    names = [name for name in numbers if re.fullmatch(WEIGHT_NAME, "".join(name_words(name)))]
    message = (
        f"{quoted(names)} is an input, though it is named like a weight. If it says how much each row counts, name it "
        "in `weight`. If it is a measurement, name it in `keep`."
    )
    return finding_for("named_like_weights", "warning", message, names, fix=setting_line("weight", "".join(names[:1])))


def audit_columns(table: Table, stored: StoredTable, frame: pd.DataFrame) -> list[Finding]:
    """Reports each input that was read in a way that the user may not expect."""
    tags = [column.name for column in stored.columns if column.format.separator]
    message = f"Cells hold several values, and each value is an input of its own: {quoted(tags)}."
    findings = finding_for("tags", "note", f"{message} If a cell is one value, give its type in `types`.", tags)
    scaled = [column.name for column in stored.columns if column.format.magnitudes and _has_letters(table, column.name)]
    message = f"Letters such as K and M after a number count as thousands and millions in {quoted(scaled)}."
    findings += finding_for("magnitudes", "note", f"{message} If they are units, write the numbers without.", scaled)
    for kind, how in (("free", "free text"), ("short", "both words and categories")):
        texts = [column.name for column in stored.columns if column.format.text == kind]
        message = f"Read as {how}: {quoted(texts)}. The processed data and the pages hold these cells."
        findings += finding_for(f"{kind}_text", "note", f"{message} `ignore` leaves a column out.", texts)
    words = [column.name for column in stored.columns if column.format.only_words is not None]
    message = (
        f"Of {quoted(words)}, only the words that several rows share are read and stored. The rest may be private."
    )
    findings += finding_for("shared_words", "note", f"{message} If not, call the column `text` in `types`.", words)
    tags_and_texts = tags + [column.name for column in stored.columns if column.is_text]
    findings += merged_spellings(table.cells, frame.select_dtypes("category").drop(columns=tags_and_texts), "note")
    for column in stored.columns:
        if column.kind == "category" and not column.is_text:
            findings += _rare_values(column, frame[column.name])
        if column.format.na_digests:
            items = table.row_names(unparsed_rows(table, column.name, frame[column.name]))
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
    """Reports many rare categories, since these are often numbers, dates or lists that were not understood."""
    counts = encoding.category_counts(values, column.format.separator)
    rare = counts[counts <= 2]
    message = (
        f'Column "{column.name}" was read as {len(counts):,} categories, and {len(rare):,} of them occur only once or '
        "twice, which teaches the model little. If they are numbers or dates, write them as 1234.5 or 2024-01-31. "
        "If a cell holds several values, call the column `tags` in `types`."
    )
    level: Level = "warning" if rare.sum() > counts.sum() / 10 else "note"
    return finding_for("rare_values", level, message, [column.name] if len(rare) >= MANY else [])


def audit_encodings(table: Table, frame: pd.DataFrame, folds: list[tuple[np.ndarray, TableInput]]) -> list[Finding]:
    """Reports values that any fold caps or pools. A fold is its training rows and the encoding fitted on them."""
    capped: list[str] = []
    far_off: dict[str, set[int]] = {}
    for train, spec in folds:
        for column in spec.columns:
            values = frame[column.name]
            is_full = isinstance(column, CategoryColumn) and len(column.known) == encoding.MAX_CATEGORIES
            if is_full and not column.is_text:
                counts = encoding.category_counts(values.take(train), column.format.separator)
                if (counts > 0).sum() > encoding.MAX_CATEGORIES and column.name not in capped:
                    capped.append(column.name)
            if isinstance(column, NumericColumn) and column.limits:
                far = np.flatnonzero(~values.between(*column.limits) & values.notna())
                far_off.setdefault(column.name, set()).update(far.tolist())
    findings = []
    for name, positions in far_off.items():
        items = [f'{row_name(row)}: "{text[:60]}"' for row, text in table.cells[name].iloc[sorted(positions)].items()]
        message = (
            f'Column "{name}" has {_count(items, "cell")} far from the others, from {"".join(items[:1])}. '
            "Such values are capped. If they stand for no data, empty those cells."
        )
        findings += finding_for("far_off_values", "warning", message, items)
    message = f"Only the {encoding.MAX_CATEGORIES} commonest categories are told apart in {quoted(capped)}."
    return findings + finding_for("rare_categories", "note", message, capped)


def merged_spellings(cells: pd.DataFrame, categories: pd.DataFrame, level: Level) -> list[Finding]:
    items = []
    for name, values in categories.items():
        if cells[name].nunique() > len(values.cat.categories):
            pairs = pd.DataFrame({"cell": cells[name].array, "value": values}).drop_duplicates()
            merged = pairs[pairs["value"].duplicated(keep=False)].itertuples(index=False)
            items += [mask_contacts(f'{name}: "{cell}" as "{value}"') for cell, value in merged if cell != value]
    message = f"Spellings that differ only in form count as one value, such as {''.join(items[:1])}."
    return finding_for("spellings", level, f"{message} If they differ in meaning, rename one.", items)


def how_to_keep(names: list[str], keep: list[str]) -> str:
    return f" `{setting_line('keep', [*keep, *names[:1]])}` would use {'it' if len(names) == 1 else 'the first'}."


def _count(items: list[str], noun: str) -> str:
    return f"{len(items):,} {noun}" + ("" if len(items) == 1 else "s")
