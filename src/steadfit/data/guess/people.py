"""Tells the columns that name people."""

import pkgutil
import re
import unicodedata
import warnings
from collections import Counter
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.metadata import version

import numpy as np
import pandas as pd

from steadfit import paths
from steadfit.data.read.tables.categories import EMAIL
from steadfit.inputs.batch import thinned
from steadfit.inputs.table.names import name_words

PHONE = r"\+\d[\d ()./-]{7,}\d|\(?\d{1,5}\)?[ /-]*(?:\d[ ()/-]*){3,}[ ./-]\d{2,8}|\d{3}\.\d{3}\.\d{4}"
NO_PHONE = r"[1-9]\d* ?- ?\d+|(?:19|20)\d\d\D.*"  # a range, or what starts with a year
STREET = (
    r"(?i)\d+\w?,? (?:[\pL.'-]+ ){1,4}(?:street|st|road|rd|avenue|ave|lane|ln|drive|dr|way|boulevard|blvd|court)\b"
    r"|\pL(?:stra(?:ß|ss)e|str\.|weg|straat|gatan) \d|\d,? (?:rue|avenue) \pL|\b(?:calle|via|rua) [\pL ]+,? \d"
)
NAME = r"\pL[\pL\pM'’.-]*(?:[ ,_]+\pL[\pL\pM'’.-]*){0,5}(?: ?\(?#?\d+\)?)?"
TITLES = {"mr", "mrs", "ms", "miss", "dr", "prof"}
# Words of headers:
PEOPLE = {"patient", "participant", "person", "individual", "user", "customer", "client", "member", "student"}
PEOPLE |= {"employee", "speaker"}
NAME_KINDS = {"first", "last", "full", "given", "family", "middle", "nick", "contact", "owner", "doctor", "of"}
PERSONAL = {"name", "surname", "forename", "login", "handle", "author", "email", "ssn", "passport", *PEOPLE}
ADDRESSES = {"address", "adres", "adresse", "anschrift", "direccion", "indirizzo", "endereco"}
PHONES = {"phone", "telephone", "mobile", "tel", "telefon", "telefono", "ssn", "passport"}
PHONE_KINDS = {"number", "no", "nr", "home", "work", "cell", "office", "1", "2"}
LONGEST_ADDRESS = 12  # words
THINGS = {"city", "town", "county", "state", "country", "region", "district", "neighborhood", "location", "station"}
THINGS |= {"brand", "product", "model", "make", "company", "store", "school", "hospital", "team", "color", "colour"}
SAMPLE = 500  # different values
SEVERAL = 12  # different values. Among fewer, any words may happen to be names.


def names_people(header: str, values: pd.Series, are_numbers: bool) -> bool:
    """Whether a column's different `values` are names or contact details."""
    values = thinned(values, SAMPLE)
    words = [*map(_plain, name_words(header))]
    if len(values) < 2:
        return False
    digits, several = values.str.count(r"\d"), len(values) >= SEVERAL
    if several and PHONES & {*words} and digits.median() >= 7:
        names_nothing_else = {*words} <= PHONES | PHONE_KINDS | PERSONAL | NAME_KINDS  # unlike `mobile_revenue`
        if names_nothing_else or (words[-1] in PHONES and digits.min() >= 9):
            return True
    if are_numbers:
        return False
    phones = values.str.fullmatch(rf"(?:{PHONE})(?: ?x\d+)?") & (digits >= 9) & ~values.str.fullmatch(NO_PHONE)
    online = (values.str.contains(EMAIL) & (values.str.count(" ") < 4)) | values.str.fullmatch(r"@\w+")
    streets = values.str.contains(STREET) & several & (values.str.count(" ") < LONGEST_ADDRESS)
    if (online | phones | streets).mean() > 0.5:
        return True
    joined = "".join(words)
    last = [word for word in words if word not in ("name", "line", "1", "2")][-1:]
    if joined.endswith("name") and joined.removesuffix("name") in PEOPLE | NAME_KINDS:  # firstname
        return True
    if THINGS & {*last}:  # places and brands are often named after people
        return False
    are_words = values.str.fullmatch(NAME).mean() >= 0.8
    is_personal = bool(PERSONAL & {*words}) and {*words} <= PERSONAL | NAME_KINDS
    if several and (ADDRESSES & {*last} or (is_personal and are_words and (digits == 0).mean() > 0.3)):
        return True
    return bool(are_words) and _are_names(values, is_personal or joined in NAME_KINDS)


def _are_names(values: pd.Series, is_hinted: bool) -> bool:
    texts = (_plain(re.sub("(?<=[a-z])(?=[A-Z])", " ", text)) for text in values.tolist())
    parts = [re.findall(r"[^\s\d,._'’()#-]+", text) for text in texts]
    shared = Counter(word for name in parts for word in {*name} - TITLES)
    if max(shared.values(), default=len(parts)) > max(1, len(parts) / 2):  # Ward A, Ward B and Ward C
        return False
    if is_hinted or np.mean([len(name) > 1 for name in parts]) > 0.8:
        return bool(np.mean([*map(_is_name, parts)]) > 0.55)
    return len(parts) >= SEVERAL and bool(np.mean([*map(_is_name, parts)]) >= 0.85)


def _is_name(words: list[str]) -> bool:
    given, family = _known_names()
    if len(words) > 1:
        firsts = [word in given or word in TITLES or len(word) == 1 for word in words]
        known = [is_first or word in family for word, is_first in zip(words, firsts, strict=True)]
        return any(firsts) and 2 * sum(known) > len(words) and max(map(len, words)) > 1
    word = "".join(words)
    if not word.isascii():  # Chinese, Japanese and Korean names have no space
        return word in given or word in family or any(word[:n] in family and word[n:] in given for n in (1, 2, 3))
    return len(word) > 2 and (word in given or word in family or (len(word) > 4 and word[1:] in family))  # jsmith


def _plain(text: str) -> str:
    """In lower case, and without accents."""
    letters = unicodedata.normalize("NFKD", text.casefold())
    return unicodedata.normalize("NFC", re.sub("[\u0300-\u036f]", "", letters))


@cache
def _known_names() -> tuple[frozenset[str], frozenset[str]]:
    """Returns the given and family names of Faker's countries. Importing those takes a second, so a file keeps them."""
    kept = paths.cache_folder() / f"names-of-faker-{version('faker')}.txt"
    if kept.exists():
        text = kept.read_text("utf-8")
    else:
        text = _names_of_faker()
        with suppress(OSError), paths.replacing(kept) as partial:
            partial.write_text(text, "utf-8")
    given, family = (frozenset(names.split("\n")) for names in text.split("\0"))
    return given, family


def _names_of_faker() -> str:
    from faker.providers import person

    lists: dict[str, set[str]] = {"first_names": set(), "last_names": set()}
    for locale in pkgutil.iter_modules(person.__path__):
        with warnings.catch_warnings(action="ignore"):  # that a locale is deprecated
            provider = import_module(f"{person.__name__}.{locale.name}").Provider(None)
        for kind, found in lists.items():
            found.update(*(getattr(provider, key) for key in dir(provider) if kind in key))
    return "\0".join(_plain("\n".join(found)) for found in lists.values())


def stands_for(column: pd.Series, person: pd.Series) -> bool:
    """Whether a column has about one value for each person, as a login or a home address does."""
    pairs = pd.DataFrame({"value": column, "person": person})[(column != "") & (person != "")].drop_duplicates()
    values, people = pairs["value"].nunique(), pairs["person"].nunique()
    return values >= SEVERAL and len(pairs) <= 1.1 * min(values, people) and len(pairs) < len(column) / 1.5
