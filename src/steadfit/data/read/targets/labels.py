"""Reads the labels from a column of tags, or from a yes/no column for each: a dataset's, or those of new examples."""

from collections.abc import Collection
from itertools import chain

import numpy as np
import pandas as pd

from steadfit.data.examples import TargetColumn
from steadfit.data.guess.strings import SAMPLE, tag_separator
from steadfit.data.read.tables.categories import read_categories, stray_notes, unlisted
from steadfit.data.read.tables.notation import number_readings
from steadfit.data.read.tables.table import NA_WORDS, Table
from steadfit.errors import UserError
from steadfit.files import natural_order
from steadfit.inputs.table.names import FALSE, TRUE, canonical, known_classes, quoted, tags_of
from steadfit.schema.processed import Finding, finding_for
from steadfit.targets import JOIN, Targets, join_labels, label_matrix

MAX_LABELS, MAX_ANSWERS = 10_000, 200_000_000  # an answer is one label of one row

MARKS = ";|\n、,/+&"  # these, or a space, may part the labels in a cell
COMBINED = 2  # with this many different cells for each label, the cells are surely combinations of labels

YES = {*TRUE, "1,0", "1.00", "+1", "x", "✓", "✔", "checked", "selected", "present"}
YES |= {"ja", "oui", "sí", "si", "wahr", "vrai"}
NO = {*FALSE, "0,0", "0.00", "unchecked", "not selected", "absent", "nein", "non", "falsch", "faux"}
UNKNOWN, UNREADABLE = -1, -2  # what a yes/no cell may say, besides 1 and 0


def read_labels(table: Table, names: list[str]) -> TargetColumn:
    for name in names:
        table.refuse_unsaved_formulas(name)
    labels, y, labelled, findings = _from_columns(table, names) if names[1:] else _from_tags(table, names[0])
    if odd := [name for name in labels if JOIN in name]:
        raise UserError(
            f'the label "{odd[0]}" holds "{JOIN}", which parts the labels of an answer. Rename it.', "target"
        )
    y = y[labelled]
    if not y.any():
        raise UserError(f"no row of {table.name} has a label in {quoted(names)}. Name the labels' columns.", "target")
    targets = join_labels(y, labels)
    return TargetColumn(labelled, targets, targets, Targets.of("labels", y), findings, labels=labels)


def _from_columns(table: Table, names: list[str]) -> tuple[list[str], np.ndarray, np.ndarray, list[Finding]]:
    _check_size(len(names), len(table.cells))
    y, known = read_ticks(table, names)
    partly_known = known.any(axis=1) & ~known.all(axis=1)
    gaps = [name for name, is_known in zip(names, known[partly_known].T, strict=True) if not is_known.all()]
    rows = table.row_names(partly_known)
    message = (
        f"Rows left out because a label is neither yes nor no, in {quoted(gaps)}: {len(rows):,}. "
        "If an empty cell means no, fill it in."
    )
    return names, y, np.all(known, axis=1).ravel(), finding_for("unknown_labels", "warning", message, rows)


def _from_tags(table: Table, name: str) -> tuple[list[str], np.ndarray, np.ndarray, list[Finding]]:
    if table.cells[name].str.fullmatch("[01]").all():
        raise UserError(f'"{name}" is one yes/no column. List all such columns, or remove `task`.', "target")
    tags = listed_labels(table, name)
    tags = pd.Series(read_categories(tags), tags.index).astype("str")
    remarks = stray_notes(tags)
    rows = table.row_names(tags.index[remarks].unique())
    tags = tags[~remarks]
    labels = sorted(tags.unique(), key=natural_order)
    _check_size(len(labels), len(table.cells))
    y = np.zeros((len(table.cells), len(labels)), np.uint8)
    y[tags.index, pd.Index(labels).get_indexer(pd.Index(tags))] = 1
    message = f'In {len(rows):,} of the rows, "{name}" holds a remark. It is no label.'
    return labels, y, np.ones(len(y), bool), finding_for("notes_as_classes", "warning", message, rows)


def _check_size(labels: int, rows: int) -> None:
    limit = min(MAX_LABELS, MAX_ANSWERS // max(rows, 1))
    if labels > limit:
        raise UserError(f"has {labels:,} labels, and the limit for {rows:,} rows is {limit:,}. Keep fewer.", "target")


def read_new_tags(table: Table, names: list[str], labels: list[str]) -> list[str]:
    """Returns each row's labels as the model spells them, each followed by `JOIN`.

    So `JOIN` alone says that the row has no label, and "" that its labels are unknown.
    """
    for name in names:
        table.refuse_unsaved_formulas(name)
    if not names[1:]:
        tags = listed_labels(table, names[0], labels)
        written = tags.unique().tolist()
        tags = tags.map(dict(zip(written, _spelt(written, labels), strict=True)))
        return (tags.groupby(level=0).agg(JOIN.join).reindex(range(len(table.cells)), fill_value="") + JOIN).tolist()
    if lacking := sorted({*labels} - {*_spelt(names, labels)}):
        raise UserError(f"No column is named for the labels {quoted(lacking)}. Give --target for each of the model's.")
    y, known = read_ticks(table, names)
    return np.where(known.all(axis=1), join_labels(y, _spelt(names, labels)) + JOIN, "").tolist()


def _spelt(names: list[str], labels: list[str]) -> list[str]:
    known = known_classes(names, labels)
    return [labels[known[name]] if name in known else name for name in names]


def new_matrix(cells: list[str], labels: list[str]) -> tuple[np.ndarray, list[str]]:
    """Turns what `read_new_tags` gives into 0s and 1s. Labels that the model lacks come last, and are returned too."""
    unknown = sorted({name for cell in cells for name in cell.split(JOIN)} - {"", *labels})
    _check_size(len(labels) + len(unknown), len(cells))
    return label_matrix(cells, [*labels, *unknown]), unknown


def looks_like_lists(table: Table, name: str) -> str:
    """Returns a cell that lists several labels, or "" if the column seems to hold classes."""
    flags = _flags(table.cells[name])
    if flags is not None:
        return next(iter(table.cells[name].iloc[flags.index[flags.map(sum) > 1]]), "")
    cells = _different(table.cells[name])
    separator = _separator(cells)
    lists = [_parted(cell, separator) for cell in cells]
    several = [labels for labels in lists if labels[1:]]
    if not several:
        return ""
    moves = not {labels[0] for labels in several}.isdisjoint(chain(*(labels[1:] for labels in several)))
    are_many = len(lists) > COMBINED * len({*chain(*lists)}) and len({*map(len, lists)}) > 1 and moves
    are_numbers = np.isfinite(number_readings(pd.Series(cells, dtype="str"))).any(axis=0).mean() > 0.95
    are_tags = separator != " " and tag_separator(table, name, declared=False, strict=False)
    return cells[lists.index(several[0])] if are_tags or (are_many and not are_numbers) else ""


def listed_labels(table: Table, name: str, known: Collection[str] = ()) -> pd.Series:
    """Returns each label as it is written, indexed by its row's position. For new rows, `known` are the model's."""
    column = table.cells[name]
    flags = _flags(column)
    if flags is not None:  # the labels are named by their places, from 0
        return flags.map(np.flatnonzero).explode().dropna().astype("str")
    records = column.str.fullmatch(r"(?s)\[\s*\{.*")
    if records.mean() > 0.5:
        way_out = "Write the labels' names there, or give each label a column."
        raise UserError(f"{table.cell(name, int(records.argmax()))} is a list of records. {way_out}", "target")
    codes, cells = pd.factorize(column)
    separator = _separator([*_different(column), *known])
    lists = [_parted(cell, separator) for cell in unlisted(pd.Series(cells, dtype="str"), MARKS[0]).tolist()]
    labels = {*map(canonical, known or chain(*lists))}
    parts = {tag: _labels_in(tag, labels, bool(known)) for tag in {*chain(*lists)}}
    tags = pd.Series([[label for tag in tags for label in parts[tag]] for tags in lists]).take(codes)
    tags = tags.reset_index(drop=True).explode().dropna().astype("str")
    # None or NA is a label only where it also stands beside others.
    in_company = {*map(canonical, known or tags[tags.index.duplicated(keep=False)].unique())}
    empty = [tag for tag in tags.unique() if tag.lower() in NA_WORDS and canonical(tag) not in in_company]
    return tags[~tags.isin(empty)]


def _flags(column: pd.Series) -> pd.Series | None:
    """If the cells are lists of one length with a 0 or 1 for each label, returns those, by the row's position."""
    cells = column.reset_index(drop=True).str.replace(r"\.0*|'", "", regex=True).str.lower()
    cells = cells[cells != ""].str.replace("true", "1").str.replace("false", "0")
    if cells.empty or not cells.str.fullmatch(r"[\[(]? *(?:[01][\s,;]+){2,}[01] *[\])]?").all():
        return None
    flags = cells.str.replace(r"\D", "", regex=True)
    return flags.map(lambda digits: [*map(int, digits)]) if flags.str.len().nunique() == 1 else None


def _different(column: pd.Series) -> list[str]:
    cells = pd.Series(column.unique(), dtype="str")
    return unlisted(cells[~cells.str.lower().isin(NA_WORDS)].iloc[:: len(cells) // SAMPLE + 1], MARKS[0]).tolist()


def _parted(cell: str, separator: str) -> list[str]:
    """A semicolon always parts labels, as it does in an answer."""
    return [tag for part in cell.split(MARKS[0]) for tag in tags_of(part, separator) if tag]


def _separator(cells: list[str]) -> str:
    """Returns the separator that explains the cells with the fewest labels."""
    used = [mark for mark in f"{MARKS} " if mark == MARKS[0] or any(mark in cell for cell in cells)]
    return min(used, key=lambda mark: len({canonical(tag) for cell in cells for tag in _parted(cell, mark)}))


def _labels_in(tag: str, labels: set[str], are_known: bool) -> list[str]:
    """Parts a tag in which someone used another separator. For a model, one known label in it may be enough."""
    if are_known and canonical(tag) in labels:
        return [tag]
    for mark in f"{MARKS} " if are_known else MARKS:
        found = [canonical(part) in labels for part in _parted(tag, mark)] if mark in tag else []
        is_sure = are_known and mark not in "/+& "
        if found and (any(found) if is_sure else all(found)):
            return _parted(tag, mark)
    return [tag]


def _meanings(cells: pd.Series, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns a code for each cell, and what each code says: 1, 0, `UNKNOWN` or `UNREADABLE`."""
    codes, texts = pd.factorize(cells)
    words = [canonical(text) for text in texts]
    no = NO if NO & {*words} else NO | {"-1"}  # beside 0, -1 stands for unsure
    no = no | {"x", "✗", "✘"} if {"✓", "✔"} & {*words} else no
    says = {canonical(name): 1} | dict.fromkeys(NA_WORDS, UNKNOWN) | dict.fromkeys(YES, 1) | dict.fromkeys(no, 0)
    return codes, np.array([says.get(word, UNREADABLE) for word in words])


def tick_columns(table: Table, names: list[str]) -> list[str]:
    """Those of `names` that say only yes or no."""
    meanings = {name: _meanings(table.cells[name], name)[1] for name in names}
    return [name for name, said in meanings.items() if UNREADABLE not in said and said.max() >= 0]


def read_ticks(table: Table, names: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """(rows, columns): whether each cell says yes, and whether it says anything.

    A yes may also be the column's own name, as survey tools write it. An empty cell says no only if no cell of its
    column spells that out.
    """
    said = np.empty((len(table.cells), len(names)), np.int8)
    for place, name in enumerate(names):
        codes, meanings = _meanings(table.cells[name], name)
        odd = meanings[codes] == UNREADABLE
        if odd.any():
            raise UserError(
                f"{table.cell(name, int(odd.argmax()))} is neither yes nor no. Each of several targets is one label, "
                "so write 1 or 0 there, or name only one column.",
                "target",
            )
        is_blank = table.cells[name].isin(["", "-", "–"]).to_numpy()
        said[:, place] = np.where(is_blank & (0 not in meanings), 0, meanings[codes])
    return (said > 0).astype(np.uint8), said >= 0
