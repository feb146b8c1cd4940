"""Watches a stage's inputs while it runs.

DVC hashes a stage's inputs only after it has ended, so it would record an edit made meanwhile as already dealt with.
A stage therefore fails if its inputs change under it. An edit in the last moment is found by the stages that follow.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from steadfit import paths
from steadfit.errors import UserError
from steadfit.files import content_hash, stat_hash, text_hash

EDITED_BY_HAND = ("conf", "networks", "src/", "requirements.txt")  # other dependencies are outputs, which DVC locks


@contextmanager
def running(stage: str, key: str | None) -> Iterator[None]:
    """Wraps a stage, and fails it if its inputs change. The cause of any failure is kept for `steadfit scores`."""
    note = paths.failure(stage, key)
    note.unlink(missing_ok=True)
    try:
        if stage != "configure" and paths.SETTINGS_HASH.exists() and not settings_are_current():
            paths.SETTINGS_HASH.unlink(missing_ok=True)  # with an output gone, DVC runs `configure` again
            print("warning: the settings have changed since they were read. Run `dvc repro` again.", file=sys.stderr)
        watched = _watched(stage, key)
        before = {name: check() for name, check in watched.items()}
        yield
        if changed := [name for name, check in watched.items() if check() != before[name]]:
            raise UserError(f"{changed[0]} changed while `{stage}` was running. Run `dvc repro` again.")
        if stage == "configure":
            with paths.replacing(paths.SETTINGS_HASH) as file:
                file.write_bytes(before[str(paths.PARAMS)].encode())
    except Exception as error:
        with suppress(OSError):
            if key and paths.PARAMS.exists():
                note.parent.mkdir(parents=True, exist_ok=True)
                note.write_text(str(error), encoding="utf-8", errors="replace")
        raise


def settings_are_current() -> bool:
    """Whether `build/config/` was made from today's `params.yaml`, `conf/` and `networks/`."""
    return paths.SETTINGS_HASH.exists() and paths.SETTINGS_HASH.read_text("ascii") == _settings_hash()


def _settings_hash() -> str:
    return text_hash(repr(_load(paths.PARAMS)) + content_hash(paths.CONF, Path("networks")))


def _watched(stage: str, key: str | None) -> dict[str, Any]:
    """For each input that a user may edit, a function that gives its state."""
    definition = _get(_load(paths.PIPELINE), "stages", stage) or {}
    names = [name for name in definition.get("do", definition).get("deps", []) if name.startswith(EDITED_BY_HAND)]
    watched: dict[str, Any] = {name: partial(content_hash, Path(name)) for name in names}
    if stage == "configure":
        watched[str(paths.PARAMS)] = _settings_hash
    if stage in ("download", "preprocess"):
        source = _get(_load(paths.source_config(str(key))), "path")
        if source:
            watched[source] = partial(stat_hash, Path(source))
    link = paths.ENCODER_LINKS / str(key)
    if stage == "train" and link.is_symlink():
        watched["The encoder's folder"] = partial(stat_hash, link)
    return watched


def _load(path: Path) -> Any:
    """A YAML file's content, or None if it cannot be read. The stage itself says what is wrong with it."""
    with suppress(OSError, YAMLError):
        return YAML(typ="safe", pure=True).load(path)


def _get(content: Any, *keys: str) -> Any:
    for key in keys:
        content = content.get(key) if isinstance(content, dict) else None
    return content
