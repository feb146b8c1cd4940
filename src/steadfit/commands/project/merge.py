"""A three-way merge of one file: what a release changed, applied to the user's copy.

The text is merged, which keeps both sides' comments. The settings are merged too, key by key, and the text is accepted
only if it holds exactly those. `git merge-file` would refuse edits to neighbouring lines, such as an appended stage.
"""

import configparser
import re
from contextlib import suppress
from difflib import SequenceMatcher
from io import StringIO
from typing import Any

from ruamel.yaml import YAML, YAMLError

NAMED_LISTS = ("deps", "outs", "params", "metrics", "plots", "defaults")  # merged item by item; other lists are whole
UNREADABLE = (YAMLError, configparser.Error)
ABSENT = object()


class Conflict(Exception):
    """Says why a file cannot be merged."""


def merge(name: str, base: str, user: str, new: str) -> str:
    """Returns the text `user` with the changes from `base` to `new`, or raises `Conflict`."""
    if user == base:
        return new
    if new in (base, user):
        return user
    if not base and name.endswith(".yaml"):
        raise Conflict("steadfit now has a file of the same name")
    try:
        before, yours, ours = (_settings(name, text) for text in (base, user, new))
    except UNREADABLE:
        raise Conflict("it cannot be read") from None
    changes = {key: ours.get(key, ABSENT) for key in before | ours if before.get(key, ABSENT) != ours.get(key, ABSENT)}
    if clashes := [key for key in changes if yours.get(key, ABSENT) not in (before.get(key, ABSENT), changes[key])]:
        raise Conflict(f"you and steadfit both changed {', '.join('.'.join(key) for key in clashes)}")
    wanted = {key: value for key, value in (yours | changes).items() if value is not ABSENT}
    for layout in (str, _reindented):  # first the texts as they are
        with suppress(*UNREADABLE):
            text = _merge_text(layout(base), layout(user), layout(new))
            if _settings(name, text) == wanted:
                return text
    raise Conflict("you rearranged lines that steadfit changed")


def _settings(name: str, text: str) -> dict[tuple[str, ...], Any]:
    """Returns each value in the file by its path of keys. A file of patterns, such as .gitignore, has no values."""
    if name == ".dvc/config":
        config = configparser.RawConfigParser()
        config.read_string(text)
        return _flatten({section: dict(values) for section, values in config.items()})
    return _flatten(YAML(typ="safe").load(text)) if name.endswith(".yaml") else {}


def _flatten(node: Any, path: tuple[str, ...] = ()) -> dict[tuple[str, ...], Any]:
    if isinstance(node, dict) and node:
        return {leaf: value for key in node for leaf, value in _flatten(node[key], (*path, str(key))).items()}
    if isinstance(node, list) and path and path[-1] in NAMED_LISTS:
        items = (item if isinstance(item, dict) else {item: None} for item in node)
        return {(*path, str(key)): options for item in items for key, options in item.items()}
    return {path: node}


def _merge_text(base: str, user: str, new: str) -> str:
    """Removes the pieces of `base` that either side removed, and inserts those that either side inserted."""
    original = _pieces(base)
    kept = dict(enumerate(original))
    inserted: list[tuple[int, bool, str]] = []  # the position, whether it replaces a piece, and the text
    for side in map(_pieces, (new, user)):
        earlier = {(start, piece) for start, _, piece in inserted}
        for tag, start, end, first, last in SequenceMatcher(None, original, side, autojunk=False).get_opcodes():
            if tag != "equal":
                kept = {index: piece for index, piece in kept.items() if not start <= index < end}
                inserted += [(start, start < end, piece) for piece in side[first:last] if (start, piece) not in earlier]
    # At one position, added pieces come before the piece that stays there or replaces it.
    placed = [*inserted, *((index, True, piece) for index, piece in kept.items())]
    return "".join(piece for *_, piece in sorted(placed, key=lambda entry: entry[:2]))


def _pieces(text: str) -> list[str]:
    """Splits the text into lines, and a line such as `split: {val: 0.15, test: 0.2}` into its entries."""
    lines = (f"{line}\n" for line in text.splitlines())
    return [piece for line in lines for piece in (re.split("(?=[,}])", line) if ": {" in line else [line])]


def _reindented(text: str) -> str:
    """Returns the text with steadfit's indentation. `dvc stage add` rewrites all of dvc.yaml with another."""
    yaml = YAML()
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.width, yaml.preserve_quotes = 4096, True
    output = StringIO()
    yaml.dump(yaml.load(text), output)
    return output.getvalue()
