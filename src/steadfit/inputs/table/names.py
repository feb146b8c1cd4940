"""Decides when two column names, or two categories, are the same."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from decimal import Decimal
from functools import lru_cache, wraps

PADDING = " \t\r\n\0\xa0\u2009\u200b\u202f\u3000\ufeff"
SPREADSHEET_ERRORS = ["#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"]  # these are empty cells
TRUE = ["true", "yes", "t", "y", "1", "1.0"]
FALSE = ["false", "no", "f", "n", "0", "0.0"]
HIDDEN = "(private) "  # and a digest: a stored category whose text is not kept
KEPT, SHORT = 2**13, 100  # how many texts a cache holds, and the length of the longest
SHARED_BY = 5  # cells. A word or a short string that fewer share may be private, so no model holds it.
RARE_FROM = 20  # rows. Among fewer, an ordinary category may occur only once.


def _remembered(function: Callable[..., str]) -> Callable[..., str]:
    """Caches short texts, since each request has the same names and categories. Long ones would fill a server."""
    cached = lru_cache(KEPT)(function)
    return wraps(function)(lambda text, *others: (cached if len(text) <= SHORT else function)(text, *others))


@_remembered
def respell(text: str) -> str:
    """A name or category without the differences that a reader cannot see, and with 1.0 as 1."""
    text = " ".join(unicodedata.normalize("NFC", text.strip(PADDING)).split())
    whole = re.fullmatch(r"(-?\d+)[.,]0{1,2}", text)
    return whole[1] if whole else text


@_remembered
def canonical(text: str) -> str:
    """A key that is equal for all spellings of one name or category."""
    return unicodedata.normalize("NFKC", respell(text)).casefold()


@_remembered
def category_key(text: str, match: str) -> str:
    """The string by which a category is compared. `match` is the column's `format.match`.

    With "value", 007, 7 and 7.0 are one category. With "text", 007 and 7 differ. With "case", so do Aa and AA.
    """
    if match == "case":
        return unicodedata.normalize("NFKC", respell(text))
    key = canonical(text)
    if match == "value" and re.fullmatch(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]{1,3})?", key):
        digits = f"{Decimal(key):f}" if Decimal(key) else "0"
        return digits.rstrip("0").rstrip(".") if "." in digits else digits
    return key


def tags_of(text: str, separator: str) -> list[str]:
    """The categories in a cell. With no separator, that is the cell itself."""
    tags = [tag for tag in map(respell, text.split(separator)) if tag] if separator else [text]
    return tags or [""]


def name_words(name: str) -> list[str]:
    """`patientID`, `patient_id` and `Patient Id` all give patient, id."""
    return re.findall(r"[^\W_]+|#", canonical(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))


def quoted(names: list[str]) -> str:
    """The first few names, for a message."""
    return ", ".join(f'"{name}"' for name in names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")


def known_classes(labels: list[str], classes: list[str]) -> dict[str, int]:
    """The class of each label that spells exactly one. The strictest comparison that finds one decides."""

    def key(text: str, match: str) -> str:
        return category_key(text.removesuffix(".") if match == "value" else text, match)

    found: dict[str, int] = {}
    sides = [name.lower() in TRUE for name in classes if name.lower() in TRUE + FALSE]
    if len(classes) == len({*sides}) == 2:
        found = {label: sides.index(label.lower() in TRUE) for label in labels if label.lower() in TRUE + FALSE}
    for match in ("value", "text", "case"):
        keys = [key(name, match) for name in classes]
        counts = Counter(keys)
        by_key = {class_key: index for index, class_key in enumerate(keys) if counts[class_key] == 1}
        label_keys = {label: key(label, match) for label in labels if label}
        found |= {label: by_key[label_key] for label, label_key in label_keys.items() if label_key in by_key}
    return found | {name: index for index, name in enumerate(classes)}
