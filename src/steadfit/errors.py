"""Errors that the user can act on."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

from steadfit.installation import requirement


class UserError(Exception):
    """Names the place, the cause and the way out. The command prints it with no traceback."""


def suggest(word: str, options: Iterable[str]) -> str:
    """A sentence that offers the closest option, or else all of them."""
    by_lower_case = {option.lower(): option for option in sorted(options)}
    if closest := get_close_matches(word.lower(), by_lower_case, n=1, cutoff=0.7):
        return f'Did you mean "{by_lower_case[closest[0]]}"?'
    return f"Choose from: {', '.join(by_lower_case.values())}."


def without_password(text: str) -> str:
    """`text` with the user and password of every address in it hidden."""
    return re.sub(r"(\w://)\S*@|[^\s:]+:[^\s/]*@", r"\1***@", text)


def missing_extra(feature: str, extra: str) -> UserError:
    return UserError(f'{feature} needs an optional part. Install it with: pip install "{requirement(extra)}"')
