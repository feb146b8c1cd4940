"""Masks the email addresses, phone numbers and street addresses inside a text.

A stored model reads its texts through `mask_contacts`, so a change to these patterns changes its answers.
"""

import re

import numpy as np
import pandas as pd

LETTER = r"A-Za-z0-9_\u00c0-\u0dff"  # of scripts with spaces. In the others, a whole sentence would pass for the name.
AT = r"(?:[@＠]| ?[(\[]at[)\]] ?)"
EMAIL = rf"(?<![{LETTER}.%+'-])[{LETTER}.%+'-]++{AT}[{LETTER}.-]{{1,250}}\.(?:(?![\d_])[{LETTER}]){{2,}}"

YEAR, HOUSE = r"(?:1[5-9]|20)\d\d", r"\d{1,5}[A-Za-z]?"
NAME = r"(?:[A-ZÀ-Ý][\w'’-]{0,30}[a-zß-ÿ]\.?|[NESW]{1,2}\.?|\d+(?:st|nd|rd|th))"  # with a capital, as in McDonald
WORD = r"(?!(?:the|a|an|of|on|in|to|and|for|my)\b)[\w'’.-]{1,30}"
# These words are also used of other things, so only capitals make them a street.
MAYBE_STREET = "Lane|Drive|Dr|Way|Court|Ct|Place|Pl|Square|Close|Circle|Gardens|Grove|Trail"
STREET = "street|st|road|rd|avenue|ave|boulevard|blvd|parkway|pkwy|highway|hwy|ln|crescent|terrace"
STREET_ENDING = r"stra(?:ß|ss)e|straat|gracht|laan|gatan|vägen|vej|gasse|allee"
STREETS = [
    rf"(?!{YEAR} ){HOUSE},? (?:{NAME} ){{1,3}}(?:{MAYBE_STREET})",
    rf"(?i:{HOUSE},? (?:{WORD} ){{1,3}}(?:{STREET}))",
    rf"(?i:(?:[\w-]{{2,30}}er )?[\w-]{{0,30}}(?:(?:{STREET_ENDING}) |str\.\s*){HOUSE})",
    rf"[A-ZÄÖÜ][\w-]{{1,30}}(?:weg|platz|er Weg|er Platz) {HOUSE}",
    rf"(?i:{HOUSE},? (?:rue|avenue|boulevard|chemin) (?:de la |de l'|des? |du |d')?[\w-]{{2,30}})(?: {NAME}){{0,2}}",
    rf"(?i:(?:calle|avenida|av\.|viale|piazza|rua) (?:[^\W\d]{{1,30}} ){{0,3}}[^\W\d]{{2,30}},? {HOUSE})",
    rf"Via(?: {NAME}){{1,3}},? {HOUSE}",
    r"(?i:p\.?\s?o\.? box \d{1,6})",
]
ADDRESS = "|".join(STREETS).replace(" ", r"\s{1,3}")

DATE = rf"{YEAR}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](?:{YEAR}|\d\d)"
NO_PHONE = rf"(?:{DATE}|{YEAR}[-–/ ]{YEAR}|\d\d?00-\d\d00)(?![-./]?\d)"  # dates and ranges
PHONES = [
    r"(?:\+|\(|(?<!\d[.,])(?=0))\(?\d(?:[ ./()\xa0\u2011–-]{0,3}\d){8,}",  # with the code of a country or an area
    r"(?:1[ .-])?\d{3}[ .-]\d{3}[ .-]\d{4}|\d{4}(?:[ -]\d{4}){3}",  # North America's, and a card's
    rf"(?![\d ]{{0,20}}\b{YEAR}(?![\d-]))\d(?:[ \xa0-]?\d){{8,}}",  # any long number with no year, unlike a car's
    rf"\+\d(?:[ -]?\d){{6,7}}|\d{{3,4}}-\d{{4}}|\d{{4}} (?!{YEAR})\d{{4}}|\d\d(?: \d\d){{3}}",  # short ones
]

CONTACT = re.compile(
    rf"(?P<email>{EMAIL})|(?<![\w-])(?P<address>{ADDRESS})\b"
    rf"|(?<!\d)(?:{NO_PHONE}|(?P<number>{'|'.join(PHONES)})(?!\d))"
)
PLAIN_MARKS = {"‘’‚‛ʼ´`′": "'", "“”„‟«»″": '"', "‐‑‒–—−": "-"}
CLUE = re.compile(r"[\d@＠]|at[)\]]")  # most texts have none, and this is many times faster


def mask_contacts(text: str) -> str:
    """The text with [email], [address] or [number] in place of each contact detail."""
    if not CLUE.search(text):
        return text
    return CONTACT.sub(lambda found: f"[{found.lastgroup}]" if found.lastgroup else found[0], text)


def blot_contacts(text: str) -> str:
    """The text with a dot for each character of a contact detail, so that the other words keep their places."""
    return CONTACT.sub(lambda found: "•" * len(found[0]) if found.lastgroup else found[0], text)


def with_plain_marks(cells: pd.Series) -> pd.Series:
    """The cells with ASCII quotation marks and dashes, which phones and word processors change as people type."""
    for marks, plain in PLAIN_MARKS.items():
        cells = cells.str.replace(f"[{marks}]", plain, regex=True)
    return cells


def masked_texts(cells: pd.Series) -> pd.Series:
    """`mask_contacts` for a column. Each different text is masked once."""
    codes, texts = pd.factorize(cells)
    masked = np.array([*map(mask_contacts, texts.tolist())], object)
    return pd.Series(masked[codes], cells.index, dtype="str")
