"""Masks the email addresses, phone numbers and street addresses inside a text.

A stored model reads its texts through `mask_contacts`, so a change to these patterns changes its answers.
"""

import re

import numpy as np
import pandas as pd

LETTER = r"A-Za-z0-9_\u00c0-\u0dff"  # of scripts with spaces. In the others, a whole sentence would pass for the name.
EMAIL = rf"(?<![{LETTER}.%+'-])[{LETTER}.%+'-]++(?:[@＠]| ?[(\[]at[)\]] ?)[{LETTER}-]++(?:\.[{LETTER}-]++)+(?<!\d)"

HOUSE, WORD = r"\d{1,5}[A-Za-z]?", r"[A-ZÀ-Ý][a-zß-ÿ.'-]{0,30}"
STREETS = [
    rf"{HOUSE},? (?:(?:{WORD}|\d+(?:st|nd|rd|th)) ){{1,3}}"
    r"(?:Street|St|Road|Rd|Avenue|Ave|Lane|Ln|Drive|Dr|Way|Boulevard|Blvd|Court|Ct|Place|Square|Terrace|Close)",
    rf"(?i:{HOUSE},? (?:(?!the )[a-z]{{3,30}} ){{1,2}}(?:street|road|avenue|boulevard|blvd))",
    rf"(?<!-)(?i:[\w-]{{2,30}}(?:stra(?:ß|ss)e|str\.|weg|gasse|platz|allee|straat|laan|gatan|vej) {HOUSE})",
    rf"{WORD} (?:Stra(?:ß|ss)e|Str\.|Weg|Gasse|Platz|Allee) {HOUSE}",
    rf"{HOUSE},? (?i:rue|avenue|boulevard|chemin) (?:de la |de l'|des? |du |d')?[\w-]{{2,30}}(?: {WORD}){{0,2}}",
    rf"(?:Calle|Avenida|Via|Viale|Piazza|Rua)(?: (?:de|del|la|da|do|di))* {WORD}(?: {WORD}){{0,2}},? {HOUSE}",
]

YEAR = r"(?:1[5-9]|20)\d\d"
DATE, RANGE = rf"{YEAR}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]{YEAR}", rf"{YEAR}[-–/ ]{YEAR}|\d\d?00-\d\d00"
NO_PHONE = rf"(?:{DATE}|{RANGE})(?![-./]?\d)"
LONG_PHONE = r"[+(]{0,2}\d(?:[ ./()\xa0\u2011–-]{0,3}\d){8,}"  # which takes the numbers of cards and accounts too
SHORT_PHONE = r"(?:\+\d(?:[ -]?\d){6,7}|\d{3,4}[ -]\d{4}|\d\d(?: \d\d){3})(?!\d)"

CONTACT = re.compile(
    rf"(?P<email>{EMAIL})|(?P<address>\b(?:{'|'.join(STREETS)})\b)"
    rf"|(?<!\d)(?:{NO_PHONE}|(?P<number>{LONG_PHONE}|{SHORT_PHONE}))"
)
CLUE = re.compile(r"[\d@＠]|at[)\]]")  # most texts have none, and this is many times faster


def mask_contacts(text: str) -> str:
    """With [email], [address] or [number] in place of each."""
    if not CLUE.search(text):
        return text
    return CONTACT.sub(lambda found: f"[{found.lastgroup}]" if found.lastgroup else found[0], text)


def blot_contacts(text: str) -> str:
    """With a dot for each of their characters, so that the other words keep their places."""
    return CONTACT.sub(lambda found: "•" * len(found[0]) if found.lastgroup else found[0], text)


def masked_texts(cells: pd.Series) -> pd.Series:
    """Each different text is masked once."""
    codes, texts = pd.factorize(cells)
    masked = np.array([*map(mask_contacts, texts.tolist())], object)
    return pd.Series(masked[codes], cells.index, dtype="str")
