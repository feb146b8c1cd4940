"""Reads a column's text as categories or tags, and keeps stray names, notes and contact details out of them."""

import json
import re
from contextlib import suppress
from functools import lru_cache

import numpy as np
import pandas as pd

from steadfit.data.read.tables.table import NA_WORDS, TEXT, Table
from steadfit.errors import UserError
from steadfit.inputs.table.names import HIDDEN, RARE_FROM, SHORT, canonical, category_key, respell, tags_of
from steadfit.inputs.text.contacts import AT, masked_texts
from steadfit.schema.inputs import ColumnFormat, Match, StoredColumn, digest

# By default, pandas turns these into NaN as it reads a file. They are in lower case here.
PANDAS_NA = {"na", "n/a", "#na", "<na>", "nan", "-nan", "null", "none"}

# A list in a cell, as JSON, Python, NumPy or PostgreSQL writes it
LIST = r"""(?s)\[(?:"(?:[^"\\]|\\.)*"|[^{\["])*\]|\{[^{:]*\}|\((?:['"].*)?\)|set\(\)"""
LIST_ITEM = r"""'([^']*)'|"([^"]*)"|([^\s,\[\]{}()][^%s,\[\]{}()]*)"""

EMAIL = rf"[^\s@]+{AT}[^\s@]+\.\pL{{2,}}"
FEW = 5  # a value that fewer people share may single one out
COMMON = 0.1  # of the rows, or of the people where those are known


def choose_match(cells: pd.Series) -> Match:
    """The loosest comparison that keeps the source's categories apart.

    Letter case counts only where nothing else tells the values apart, as in the genotypes AA, Aa and aa.
    """
    texts = cells.unique().tolist()
    keys = set(map(canonical, texts))
    filled = {category_key(text, "case") for text in texts if canonical(text) not in NA_WORDS}
    if len(filled) > 1 and len(keys - {*NA_WORDS}) == 1:
        return "case"
    return "value" if len({category_key(text, "value") for text in texts}) == len(keys) else "text"


def read_categories(cells: pd.Series, match: Match = "text") -> pd.Categorical:
    """Merges the spellings of each category into its commonest one. An empty cell is the category ""."""
    codes, uniques = cells.array.factorize()
    spellings = [respell(text) for text in uniques.tolist()]
    keys = [category_key(text, match) for text in spellings]
    commonest: dict[str, str] = {}
    for _, spelling, key in sorted(zip((-np.bincount(codes)).tolist(), spellings, keys, strict=True)):
        commonest.setdefault(key, spelling)
    places = {spelling: place for place, spelling in enumerate(sorted(commonest.values()))}
    codes = np.array([places[commonest[key]] for key in keys], int)[codes]
    category_type = _category_type if sum(map(len, places)) <= SHORT else _category_type.__wrapped__
    return pd.Categorical.from_codes(codes, dtype=category_type(tuple(places)), validate=False)


@lru_cache(1024)
def _category_type(categories: tuple[str, ...]) -> pd.CategoricalDtype:
    """Cached, because pandas takes longer to check the categories than the rest takes to answer one row."""
    return pd.CategoricalDtype(pd.Index(categories, dtype="str"))


def other_spellings(cells: pd.Series, categories: pd.Categorical) -> dict[str, list[str]]:
    """For each category, the cells that differ from it by more than letter case and plain spaces."""
    others: dict[str, list[str]] = {}
    first = ~cells.duplicated().to_numpy()
    for cell, category in sorted(zip(cells[first], categories[first], strict=True)):
        if cell != category and not (cell.isascii() and cell.lower().split() == category.lower().split()):
            others.setdefault(category, []).append(cell)
    return others


def stand_in_for_empty(categories: list[str]) -> str:
    """Returns the category, such as NA, that a NaN from pandas must stand for, or "" if that is not clear."""
    lost = [text for text in categories if not text or canonical(text) in PANDAS_NA]
    return lost[0] if len(lost) == 1 else ""


def faithful_cells(table: Table, name: str, known: list[str], column_format: ColumnFormat) -> pd.Series:
    """Returns a category column's text. Refuses a typed value that parsing may have changed, such as 7 for 007."""
    cells, match = table.cells[name], column_format.match
    if table.typed is None:
        return cells
    nan_is_clear = table.nan_is_empty or column_format.empty_as
    lost = [] if nan_is_clear else [text for text in known if canonical(text) in PANDAS_NA]
    typed = table.typed[name].array
    if (not lost and typed.dtype == TEXT) or all(isinstance(value, str) or value is None for value in typed.tolist()):
        return cells
    # The numbers that a category such as 007 turns into, where the model would not know them again.
    as_numbers = {text: category_key(text, "value") for text in known}
    unclear = {number for text, number in as_numbers.items() if number != category_key(canonical(text), match)}
    texts = cells.tolist()
    for row, value in enumerate(typed):
        if isinstance(value, str) or value is None:
            continue
        if lost and pd.isna(value) is True:
            raise UserError(
                f'{table.name}, row {cells.index[row]}: NaN in column "{name}" may be an empty cell or the category '
                f'"{lost[0]}". Load the data with keep_default_na=False, or write "" for an empty cell.'
            )
        if not pd.api.types.is_number(value) or not texts[row]:
            continue
        texts[row] = category_key(texts[row], "value")
        if pd.api.types.is_float(value) and 2.0 ** (np.finfo(type(value)).nmant + 1) <= abs(value) < np.inf:
            problem = "is a float too large to hold every digit of a category"
        elif texts[row] in unclear:
            problem = "is a number, but the model tells categories apart by how their digits are written"
        else:
            continue
        raise UserError(f"{table.cell(name, row)} {problem}. Give the column as text, such as with dtype=str.")
    return pd.Series(texts, dtype="str")


def read_tags(cells: pd.Series, separator: str) -> pd.Categorical:
    """Returns each cell with its tags in one spelling and order, so that equal sets are equal categories."""
    codes, texts = pd.factorize(cells)
    listed = unlisted(pd.Series(texts, dtype="str"), separator).tolist()
    tags = pd.Series([tags_of(text, separator) for text in listed]).explode()
    spelt: list[set[str]] = [set() for _ in listed]
    for row, tag in zip(tags.index.tolist(), read_categories(tags).tolist(), strict=True):
        spelt[row].add(tag)
    return pd.Categorical([separator.join(sorted(found, key=canonical)) for found in spelt]).take(codes)


def unlisted(cells: pd.Series, separator: str) -> pd.Series:
    """Rewrites each cell that is a list as its joined items: ['Bus', 'Train'] gives Bus;Train."""
    cells = cells.str.replace(";#", ";", regex=False)  # SharePoint's separator
    lists = cells[cells.str.fullmatch(LIST)]
    joined = [separator.join(_items(cell)) for cell in lists.tolist()]
    return cells.mask(cells.index.isin(lists.index), pd.Series(joined, lists.index, "str"))


def _items(cell: str) -> list[str]:
    with suppress(ValueError):
        return [item for item in json.loads(cell, parse_int=str, parse_float=str) if isinstance(item, str)]
    ends = "" if "," in cell or not re.search(r"\d", cell) else r"\s"  # NumPy parts numbers by spaces
    return [*map("".join, re.findall(LIST_ITEM % ends, cell.removeprefix("set")))]


def stray_notes(cells: pd.Series) -> np.ndarray:
    """Whether each cell is a remark in a column of codes or classes: rare, and far longer than the usual cell."""
    words = cells.str.count(" ") + 1
    is_long = (words >= 4) & (words > 2 * words[cells != ""].quantile(0.9))
    return (is_long & (cells.map(cells[is_long].value_counts()) <= 2)).to_numpy()


def stray_contacts(cells: pd.Series) -> np.ndarray:
    """Whether each cell holds an email address, or a street or a phone number in a column of other things."""
    values = cells[cells != ""].drop_duplicates()
    has_letters = values.str.contains(r"\pL")
    # One word with letters is a code, as a UUID is. So are bare digits, where most of the column is like that.
    values = values[(has_letters & values.str.contains(r"\s")) | (~has_letters & (has_letters.mean() > 0.5))]
    found = values[masked_texts(values) != values]
    is_stray = cells.isin(found) & (len(found) <= len(has_letters) / 2)
    return (is_stray | cells.str.contains(EMAIL)).to_numpy(bool)


def hide_private(column: StoredColumn, codes: np.ndarray, owners: np.ndarray) -> StoredColumn:
    """Puts a digest in place of each category that few people share, or that holds an address or a phone number.

    A stray note or name ends up in such a category, and a model could learn little from it. The more words it has, the
    more people must share it. `owners` has a number for each row's person.
    """
    separator = column.format.separator
    tags = pd.Series([tags_of(text, separator) for text in column.categories]).explode().astype("str")
    holders = pd.DataFrame({"code": codes, "owner": owners}).drop_duplicates().join(tags.rename("tag"), on="code")
    sharing = tags.map(holders.groupby("tag")["owner"].nunique()).fillna(0)
    is_rare = (sharing < tags.str.count(r"\pL{2,}").clip(2, FEW)) & (len(codes) >= RARE_FROM)
    # A street or a phone number that fills so many rows is that of a shop or a desk, and may matter.
    is_common = (sharing >= max(2 * FEW, COMMON * len(np.unique(owners)))) & ~tags.str.contains(EMAIL)
    private = {*tags[(is_rare | (stray_contacts(tags) & ~is_common)) & (tags != "")].tolist()}

    def shown(tag: str) -> str:
        mark = HIDDEN.replace(" ", "\xa0") if separator == " " else HIDDEN  # so that it stays one tag
        return mark + digest(category_key(tag, column.format.match)) if tag in private else tag

    categories = [separator.join(map(shown, tags_of(text, separator))) for text in column.categories]
    spellings = {name: others for name, others in column.spellings.items() if name not in private}
    return column.model_copy(update={"categories": categories, "spellings": spellings})
