"""Changes entries of `params.yaml`, and keeps its order, its style and every comment."""

import io
import re
from collections import Counter
from contextlib import suppress
from difflib import SequenceMatcher
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.comments import CommentedMap, CommentedSeq

from steadfit import paths
from steadfit.errors import UserError

LINE_END = re.compile(r"\r\n?|\n")
COMMENT = re.compile(r"(?m)(?<!\S)#.*")


def with_entries(text: str, datasets: dict[str, Any], runs: dict[str, Any]) -> str:
    """Returns the text with these entries replaced. All others keep their meaning, and if possible their lines."""
    byte_order_mark = "\ufeff" if text.startswith("\ufeff") else ""
    plain = LINE_END.sub("\n", text.removeprefix(byte_order_mark))
    before = _settings(plain) or {}
    given = {"datasets": datasets, "runs": runs}
    wanted = before | {section: before.get(section, {}) | entries for section, entries in given.items()}
    changed = [
        (section, name)
        for section, entries in given.items()
        for name in entries
        if before.get(section, {}).get(name) != entries[name]
    ]
    if not changed:
        return text
    line_end = next(iter(LINE_END.findall(text)), "\n")
    yaml = _editor(plain)
    params = yaml.load(plain) or CommentedMap()
    unedited = _dumped(yaml, params)
    for section, name in changed:
        _update(params.setdefault(section, CommentedMap()), name, wanted[section][name])
    edited = _dumped(yaml, params)
    candidates = [_as_spelt(plain, unedited, edited), edited] if before else [edited]
    for candidate in candidates:
        with suppress(YAMLError):
            if _settings(candidate) == wanted:
                candidate = _with_comments_of(plain, candidate, changed[-1][0])
                return byte_order_mark + candidate.replace("\n", line_end)
    places = ", ".join(".".join(place) for place in changed)
    raise UserError(f"{paths.PARAMS}: {places} cannot be set without changing other entries. Edit the file yourself.")


def _settings(text: str) -> Any:
    return YAML(typ="safe", pure=True).load(text)


def _editor(text: str) -> YAML:
    """Returns a reader and writer that keeps comments and quotes, and indents as the text does."""
    indented = re.search(r"(?m)^ +(?=[^\s#])", text)
    step = len(indented[0]) if indented else 2
    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, 10**6
    yaml.indent(mapping=step, sequence=step + 2, offset=step)
    return yaml


def _dumped(yaml: YAML, params: CommentedMap) -> str:
    text = io.StringIO()
    yaml.dump(params, text)
    return text.getvalue()


def _as_spelt(original: str, unedited: str, edited: str) -> str:
    """ruamel.yaml respells lines such as `{ a: null }`. Those that the edit left alone get their spelling back."""
    originals, before, after = ([f"{line}\n" for line in text.splitlines()] for text in (original, unedited, edited))
    spelt = [""] * len(before)  # for each line that ruamel.yaml writes, the original text in its place
    for _, start, end, first, last in SequenceMatcher(None, before, originals, autojunk=False).get_opcodes():
        if end - start == last - first:
            spelt[start:end] = map(str.__add__, spelt[start:end], originals[first:last])
        else:
            spelt[max(0, end - 1)] += "".join(originals[first:last])
    changes = SequenceMatcher(None, before, after, autojunk=False).get_opcodes()
    parts = (spelt[start:end] if tag == "equal" else after[first:last] for tag, start, end, first, last in changes)
    return "".join(map("".join, parts))


def _with_comments_of(original: str, edited: str, section: str) -> str:
    """ruamel.yaml drops a comment along with the value before it. This puts such comments back, above `section`."""
    before, after = (Counter(map(str.rstrip, COMMENT.findall(text))) for text in (original, edited))
    lost = "".join(f"{comment}\n" for comment in (before - after).elements())
    return re.sub(f"(?m)^(?={section}:)|\\Z", lambda _: lost, edited, count=1)


def _update(section: CommentedMap, name: str, entry: dict[str, Any]) -> None:
    """Sets the entry key by key. One that shares keys through an anchor is replaced whole, so no other changes."""
    present = section.get(name)
    if not isinstance(present, CommentedMap) or present.merge or present.anchor.value:
        section[name] = _styled(entry, flow=False)
        return
    for key in present.keys() - entry.keys():
        del present[key]
    for key, value in entry.items():
        if key not in present or present[key] != value:
            present[key] = _styled(value)


def _styled(value: Any, flow: bool = True) -> Any:
    """Marks lists and dicts to be written on one line. With `flow=False`, the outermost has a line for each key."""
    if isinstance(value, dict):
        value = CommentedMap({key: _styled(item) for key, item in value.items()})
    elif isinstance(value, list):
        value = CommentedSeq(map(_styled, value))
    else:
        return value
    if flow:
        value.fa.set_flow_style()
    return value
