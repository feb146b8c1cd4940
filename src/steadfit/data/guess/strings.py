"""Tells which columns of strings hold tags, such as the ticked options Bus;Train or 2,4, and which hold text."""

from collections import Counter
from typing import Literal

import numpy as np
import pandas as pd

from steadfit.data.quick_model import mean_square, sums_by
from steadfit.data.read.tables.categories import unlisted
from steadfit.data.read.tables.notation import number_readings
from steadfit.data.read.tables.table import NA_WORDS, Table
from steadfit.errors import UserError, setting_line
from steadfit.inputs.batch import thinned
from steadfit.inputs.table.encoding import MAX_CATEGORIES
from steadfit.inputs.table.names import canonical, tags_of
from steadfit.inputs.text.words import UNSPACED, distinct_pairs, split_words

SEPARATORS = ";|\n、,/ "  # in the order in which they are tried. An option's words may hold the later ones.
SAMPLE = 2000  # different cells
RECURRING = 0.7  # this share of the tags must occur in other cells too. The phrases of a free text do not.
LONGEST_TAG = 20  # characters. A longer part that occurs only once is a sentence.
MANY_PAIRS = 8  # among so many different cells like 2,4, decimals would show a 3,3 or a 5,0

FEW_ANSWERS = 20  # so few different texts, if they recur, were chosen from a list
LONGEST_NAME, LONGEST_ADDRESS = 6, 30  # in words, on average
SENTENCE = r"^(?:\p{Ll}{2,} ){3}|\p{Lu}.* \p{Ll}{2,} \p{Ll}{3,}"  # words in a row with no capital
SIGNAL = 0.03  # the least share of the target's variance that a text's words have to explain
SURELY = 30  # that share times the rows has to pass this, or it may be chance


def tag_separator(table: Table, name: str, declared: bool, strict: bool) -> str:
    """Returns what parts the column's tags, or "" if it holds none. With `strict`, a doubtful 2,4 is an error."""
    cells = pd.Series(table.cells[name].unique(), dtype="str")
    if not declared and cells.str.fullmatch(r"[-\d.]*").all():  # a table may have thousands of such columns
        return ""
    cells = unlisted(cells[~cells.str.lower().isin(NA_WORDS)].iloc[:: len(cells) // SAMPLE + 1], SEPARATORS[0])
    used = [separator for separator in SEPARATORS if cells.str.contains(separator, regex=False).any()]
    if declared:  # N/A and "On foot" are one tag each
        likely = [mark for mark in used if _are_tags(_parted(cells, mark), mark)]
        return next(iter(likely or [mark for mark in used if mark not in "/ "]), SEPARATORS[0])
    for separator in used:
        combinations = _parted(cells, separator)
        if separator == "," and np.isfinite(number_readings(cells)).any(axis=0).mean() > 0.95:
            are_codes = _are_codes(table, name, cells, combinations)
            if are_codes is None and strict:
                lines = [setting_line("types", {name: kind}) for kind in ("tags", "number")]
                raise UserError(
                    f"{table.cell(name, int(table.cells[name].str.contains(',').argmax()))} may be several options, "
                    "or one number with a decimal comma, and the other cells do not settle it. "
                    f"Add to the dataset's entry either {lines[0]} or {lines[1]}"
                )
            return separator if are_codes else ""
        if _are_tags(combinations, separator):
            return separator
    return ""


def _parted(cells: pd.Series, separator: str) -> list[tuple[str, ...]]:
    return list({tuple(map(canonical, tags_of(cell, separator))) for cell in cells.tolist()})


def _by_place(combinations: list[tuple[str, ...]]) -> tuple[set[str], set[str], set[str]]:
    """Returns the parts that stand alone in some cell, those that come first of several, and those that come later."""
    alone = {tags[0] for tags in combinations if len(tags) == 1}
    first = {tags[0] for tags in combinations if len(tags) > 1}
    return alone, first, {tag for tags in combinations for tag in tags[1:]}


def _are_tags(combinations: list[tuple[str, ...]], separator: str) -> bool:
    """Whether the parts are tags, which recur with other tags and in other places. "Paris, France" has fixed places."""
    several = [tags for tags in combinations if len(tags) > 1]
    # A route, a score or a colour has its parts in an order, and a track of measurements may repeat one.
    is_reordered = len({frozenset(tags) for tags in several}) < len(several)
    repeating = sum(len({*tags}) < len(tags) for tags in several)
    if (len({*map(len, combinations)}) == 1 and (is_reordered or repeating)) or repeating > len(several) / 5:
        return False
    counts = Counter(tag for tags in combinations for tag in {*tags})
    if not several or np.mean([counts[tag] > 1 for tags in several for tag in tags]) < RECURRING:
        return False
    # A message has lines that recur too, such as its greeting, but most have a sentence that is new.
    if np.mean([any(counts[tag] == 1 and len(tag) > LONGEST_TAG for tag in tags) for tags in combinations]) > 0.5:
        return False
    alone, first, later = _by_place(combinations)
    if separator in "/ ":  # any text has these, so more must speak for them
        return len(several) >= MANY_PAIRS and bool(first & later) and 2 * len(alone) > len(counts) >= len(alone)
    moving = (first | alone) & later
    return bool(np.mean([not moving.isdisjoint(tags) for tags in several]) >= 0.5)


def _are_codes(table: Table, name: str, cells: pd.Series, combinations: list[tuple[str, ...]]) -> bool | None:
    """Whether a cell such as 2,4 holds the options 2 and 4, and not a number with a decimal comma. None if in doubt."""
    several = [tags for tags in combinations if len(tags) > 1]
    if not (several and cells.str.fullmatch(r"-?\d+|(?:0|[1-9]\d*)(?:,[1-9]\d*)+").all()):
        return False
    alone, first, later = _by_place(combinations)
    ascend = all([*map(int, tags)] == sorted({*map(int, tags)}) for tags in several)
    if any(len(tags) > 2 and {*map(len, tags[1:])} != {3} for tags in several):  # 1,2,3 is no number
        return _are_tags(combinations, ",")
    # An option is ticked first or alone too, and only once. Halves, quarters and thousands end in a few fixed ways.
    is_number = later <= {"5", "25", "75"} or (not first & later and {*map(len, later)} == {3})
    if is_number or len(later - first - alone) > 1 or not later & (first | alone):
        return False
    if any(len({*tags}) < len(tags) for tags in several) or not (ascend or len(several) >= MANY_PAIRS):
        return False
    others = pd.Series(table.cells.drop(columns=name).head(SAMPLE).to_numpy().ravel(), dtype="str")
    points, commas = (others.str.fullmatch(rf"-?\d+{mark}\d\d?").any() for mark in (r"\.", ","))
    if table.origin == "semicolons" and not points:  # such a file has decimal commas
        return None if ascend and len(several) >= MANY_PAIRS and later <= alone else False
    return True if (points and not commas) or (ascend and len(several) >= MANY_PAIRS and first & later) else None


def kind_of_text(values: pd.Series, counts: np.ndarray) -> Literal["", "free", "short"]:
    """Tells from a column's different filled cells how its words are read. Names, addresses and codes give ""."""
    if len(values) < 2:
        return ""
    many, mostly_differ = len(values), len(values) > counts.sum() / 2
    values, counts = thinned(values, SAMPLE), thinned(counts, SAMPLE)
    is_wordy = values.str.contains(rf"\pL{{2}}\S*\s.*\pL{{2}}|{UNSPACED}{{4}}").mean() >= 0.3
    is_chosen = many <= FEW_ANSWERS and (counts > 1).mean() > 0.75
    if not is_wordy or is_chosen or values.str.fullmatch(r"(?s)[\[{].*[\]}]").mean() > 0.9:
        return ""
    lengths = values.str.count(r"\s+") + 1 + values.str.count(UNSPACED) // 2
    length = np.average(lengths, weights=counts)
    # Addresses have a number each. "Order 12 is late" has one too, but is a sentence.
    are_numbered = values.str.contains(r"\d").mean() > 0.9 and values.str.contains(SENTENCE).mean() <= 0.5
    # Names have a capital to each word. So has a headline, but that is longer than one name, and no list of several.
    capitals = values.str.count(r"(?:^|\s)[\p{Lu}\d]").sum() / lengths.sum()
    are_names = capitals > 0.7 and (length < LONGEST_NAME or values.str.count("[,;&\n]").sum() > 0.15 * lengths.sum())
    if mostly_differ and (are_names or (are_numbered and length < LONGEST_ADDRESS)):
        return ""
    if many >= 10 and length >= (3 if mostly_differ else LONGEST_NAME):
        return "free"
    return "short" if many > MAX_CATEGORIES else ""


def carries_signal(cells: pd.Series, targets: np.ndarray) -> bool:
    """Whether a cell's target can be told, far beyond chance, from other cells that share a word with it."""
    rows = np.flatnonzero(~cells.duplicated())
    rows = thinned(rows, 2 * SAMPLE)
    targets = targets[rows] - targets[rows].mean(axis=0)
    holders, words, spelt = split_words(cells.iloc[rows])
    has_letters = spelt.str.contains(r"\pL")[words]
    words, holders = distinct_pairs(words[has_letters], holders[has_letters])
    if not len(words):
        return False
    votes = (sums_by(words, targets[holders])[words] - targets[holders]) / (np.bincount(words)[words, None] + 5)
    answers = np.zeros_like(targets)
    np.add.at(answers, holders, votes)
    agreement = max(0, float((answers * targets).sum()) / len(rows))
    explained = agreement**2 / (mean_square(answers) * mean_square(targets) or 1)
    return explained > max(SIGNAL, SURELY / len(rows))
