"""Decides when two column names, or two categories, are the same."""

import re
import unicodedata

PADDING = " \t\r\n\0\xa0\u2009\u200b\u202f\u3000\ufeff"


def respell(text: str) -> str:
    """A name or category without the differences that a reader cannot see, and with 1.0 as 1."""
    text = " ".join(unicodedata.normalize("NFC", text.strip(PADDING)).split())
    whole = re.fullmatch(r"(-?\d+)[.,]0{1,2}", text)
    return whole[1] if whole else text


def canonical(text: str) -> str:
    """Equal for all spellings of one name or category."""
    return unicodedata.normalize("NFKC", respell(text)).casefold()


def name_words(name: str) -> list[str]:
    """`patientID`, `patient_id` and `Patient Id` all give patient, id."""
    return re.findall(r"[^\W_]+|#", canonical(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))


def quoted(names: list[str]) -> str:
    """The first few names, for a message."""
    return ", ".join(f'"{name}"' for name in names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")
