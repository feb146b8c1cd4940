"""Reads cells that hold several values, such as the ticked options Bus;Train."""

import json
import re
from contextlib import suppress

import pandas as pd

from steadfit.inputs.table.text import canonical, tags_of
from steadfit.sources.tables.categories import read_categories

# As JSON, Python, NumPy and PostgreSQL write one
LIST = r"""(?s)\[(?:"(?:[^"\\]|\\.)*"|[^{\["])*\]|\{[^{:]*\}|\((?:['"].*)?\)|set\(\)"""
LIST_ITEM = r"""'([^']*)'|"([^"]*)"|([^\s,\[\]{}()][^%s,\[\]{}()]*)"""


def read_tags(cells: pd.Series, separator: str) -> pd.Categorical:
    """Each cell's tags in one spelling and order, and joined again."""
    codes, texts = pd.factorize(cells)
    listed = unlisted(pd.Series(texts, dtype="str"), separator).tolist()
    tags = pd.Series([tags_of(text, separator) for text in listed]).explode()
    spelt: list[set[str]] = [set() for _ in listed]
    for row, tag in zip(tags.index.tolist(), read_categories(tags).tolist(), strict=True):
        spelt[row].add(tag)
    return pd.Categorical([separator.join(sorted(found, key=canonical)) for found in spelt]).take(codes)


def unlisted(cells: pd.Series, separator: str) -> pd.Series:
    """['Bus', 'Train'] gives Bus;Train."""
    cells = cells.str.replace(";#", ";", regex=False)  # SharePoint's
    lists = cells[cells.str.fullmatch(LIST)]
    joined = [separator.join(_items(cell)) for cell in lists.tolist()]
    return cells.mask(cells.index.isin(lists.index), pd.Series(joined, lists.index, "str"))


def _items(cell: str) -> list[str]:
    with suppress(ValueError):
        return [item for item in json.loads(cell, parse_int=str, parse_float=str) if isinstance(item, str)]
    ends = "" if "," in cell or not re.search(r"\d", cell) else r"\s"  # NumPy parts numbers by spaces
    return [*map("".join, re.findall(LIST_ITEM % ends, cell.removeprefix("set")))]
