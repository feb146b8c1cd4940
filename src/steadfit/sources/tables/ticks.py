"""Reads columns that each say yes or no to one label."""

import numpy as np
import pandas as pd

from steadfit.errors import UserError
from steadfit.inputs.table.text import canonical
from steadfit.sources.tables.table import NA_WORDS, Table
from steadfit.sources.tables.values import FALSE, TRUE

YES = {
    *TRUE,
    "1,0",
    "1.00",
    "+1",
    "x",
    "✓",
    "✔",
    "checked",
    "selected",
    "present",
    "ja",
    "oui",
    "sí",
    "si",
    "wahr",
    "vrai",
}
NO = {*FALSE, "0,0", "0.00", "unchecked", "not selected", "absent", "nein", "non", "falsch", "faux"}


def _meanings(cells: pd.Series, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's code, and what each code says: 1, 0, -1 for nothing, or -2 for something else."""
    codes, texts = pd.factorize(cells)
    words = [canonical(text) for text in texts]
    no = NO if NO & {*words} else NO | {"-1"}  # beside 0, -1 stands for unsure
    no = no | {"x", "✗", "✘"} if {"✓", "✔"} & {*words} else no
    says = {canonical(name): 1} | dict.fromkeys(NA_WORDS, -1) | dict.fromkeys(YES, 1) | dict.fromkeys(no, 0)
    return codes, np.array([says.get(word, -2) for word in words])


def tick_columns(table: Table, names: list[str]) -> list[str]:
    """Those of `names` that say only yes or no."""
    meanings = {name: _meanings(table.cells[name], name)[1] for name in names}
    return [name for name, own in meanings.items() if own.min() > -2 and own.max() >= 0]


def read_ticks(table: Table, names: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """(rows, columns): whether each cell says yes, and whether it says anything.

    A yes may also be the column's own name, as survey tools write it. An empty cell says no only if no cell of its
    column spells that out.
    """
    said = np.empty((len(table.cells), len(names)), np.int8)
    for place, name in enumerate(names):
        codes, meanings = _meanings(table.cells[name], name)
        if (odd := meanings[codes] == -2).any():
            raise UserError(
                f"{table.cell(name, int(odd.argmax()))} is neither yes nor no. Each of several targets is one label, "
                "so write 1 or 0 there, or name only one column.",
                "target",
            )
        is_blank = table.cells[name].isin(["", "-", "–"]).to_numpy()
        said[:, place] = np.where(is_blank & (0 not in meanings), 0, meanings[codes])
    return (said > 0).astype(np.uint8), said >= 0
