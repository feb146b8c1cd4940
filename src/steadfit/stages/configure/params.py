"""Reads `params.yaml`, merges settings, and says in plain words what is wrong with them."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML, YAMLError

from steadfit import paths
from steadfit.errors import SettingError, UserError, at, suggest

Schema = TypeVar("Schema", bound=BaseModel)
Entries = dict[str, dict[str, Any]]

NAME = re.compile(r"[a-z][a-z0-9_-]{0,63}")  # names become folders, and reach the shell unquoted
EXAMPLES = {"datasets": "digits: {source: conf/source/digits.yaml}", "runs": "first: {dataset: digits, recipe: dense}"}


def read_yaml(path: Path) -> Any:
    """Reads YAML 1.2, as DVC does: `1e-3` is a number and `no` is text."""
    try:
        return YAML(typ="safe", pure=True).load(path.read_text(encoding="utf-8"))
    except FileNotFoundError:
        raise UserError(f"There is no {path} here. Run this in the project's folder.") from None
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f", line {mark.line + 1}" if mark else ""
        cause = getattr(error, "problem", error)
        raise UserError(
            f"{path}{where}: {cause}. Use plain spaces, not tabs or no-break spaces, and each key once."
        ) from None


def read_params(project: Path = Path()) -> tuple[Entries, Entries]:
    """The entries under `datasets` and under `runs`."""
    params = read_yaml(project / paths.PARAMS)
    if not isinstance(params, dict):
        raise UserError(f"{paths.PARAMS} needs two sections, `datasets` and `runs`. See examples/.")
    refuse_unknown_keys(params, EXAMPLES)
    return _entries(params, "datasets"), _entries(params, "runs")


def _entries(params: dict[str, Any], section: str) -> Entries:
    entries = params.get(section)
    if not entries or not isinstance(entries, dict):
        raise SettingError(f"needs at least one named entry, such as `{EXAMPLES[section]}`.", section)
    for name, entry in entries.items():
        if not isinstance(name, str) or not NAME.fullmatch(name):
            rule = "Start with a lower-case letter, and use up to 64 of a-z, 0-9, - and _."
            raise SettingError(f"is not a usable name. {rule}", f"{section}.{name}")
        if not isinstance(entry, dict):
            raise SettingError(f"needs settings, as in `{EXAMPLES[section]}`.", f"{section}.{name}")
    return entries


def refuse_unknown_keys(given: Iterable[Any], known: Iterable[str]) -> None:
    for key in given:
        if key not in known:
            raise SettingError(f"is not a setting. {suggest(str(key), known)}", str(key))


def override(defaults: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """The defaults with the given values in their place, at every depth. A key that they lack is an error."""
    refuse_unknown_keys(given, defaults)
    merged = defaults | given
    for key, value in given.items():
        if isinstance(defaults[key], dict):
            with at(key):
                if not isinstance(value, dict):
                    keys = ", ".join(f"{inner}: ..." for inner in defaults[key])
                    raise SettingError(f"needs keys of its own, from {{{keys}}}.")
                merged[key] = override(defaults[key], value)
    return merged


def validate(model: type[Schema], settings: Any) -> Schema:
    """Validates the settings, and turns pydantic's first complaint into a SettingError."""
    try:
        return model.model_validate(settings)
    except ValidationError as errors:
        error = errors.errors()[0]
    keys = []
    for key in error["loc"]:  # it also names pydantic's own steps, which the user never wrote
        if isinstance(settings, dict) and (key in settings or error["type"] == "missing"):
            keys.append(str(key))
            settings = settings.get(key)
        elif isinstance(settings, list) and keys[-1:] == ["callbacks"] and isinstance(key, int):
            keys.append(str(key))
    cause = re.sub(r"^(Value error, |Input |List |Value |Tuple )| after validation", "", error["msg"])
    shown = "" if isinstance(error["input"], dict | list) else f", not {error['input']!r}"
    example = "[{_target_: networks.mine.Watcher}]" if keys == ["callbacks"] else "[0, 1, 2]"
    plainer = {"missing": "is missing. Add it.", "list_type": f"should be a list, such as {example}."}
    raise SettingError(plainer.get(error["type"], f"{cause.split(', unable to')[0]}{shown}."), ".".join(keys))
