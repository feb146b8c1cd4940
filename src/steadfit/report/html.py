"""Fills the templates. Everything is escaped, and pictures and styles are inlined, so a page stands alone."""

import math
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

from jinja2 import Environment, PackageLoader, StrictUndefined

from steadfit.errors import as_yaml
from steadfit.files import text_hash
from steadfit.metrics.interface import significant
from steadfit.report import plain_words, wording
from steadfit.schema.grid import shown_value
from steadfit.schema.run import flatten
from steadfit.tasks.registry import task_of

Part = TypeVar("Part")
SEAL = "<!-- sha256 "


def _setting(value: Any) -> str:
    """Returns the value as it would be typed in `params.yaml`."""
    return "–" if value is None else shown_value(value)


def _share(value: float) -> str:
    return "–" if math.isnan(value) else wording.percent(value, 1)


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


_templates = Environment(
    loader=PackageLoader("steadfit.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_templates.globals |= {"words": wording, "task_of": task_of, "as_yaml": as_yaml, "about": plain_words.about}
_templates.filters |= {
    "flatten": flatten,
    "percent": wording.percent,
    "capitalised": wording.capitalised,
    "counted": wording.count,
    "share": _share,
    "significant": significant,
    "setting": _setting,
    "duration": _duration,
    "thousands": "{:,}".format,
}


def sealed(page: str, folder: str) -> str:
    """Adds a last line with a hash of the page and its folder's name, by which an edit or a copy is recognised."""
    return f"{page}{SEAL}{text_hash(folder + page)} -->\n"


def is_unedited(path: Path) -> bool:
    """Whether the file is a sealed page, just as steadfit wrote it."""
    text = path.read_bytes().decode(errors="surrogateescape")
    return text == sealed(text.rpartition(SEAL)[0], path.parent.name)


def within(budget: int, parts: Iterable[Part], size: Callable[[Part], int]) -> list[Part]:
    """The first parts, as many as fit in `budget` bytes of a page. The rest are never made."""
    taken = []
    for part in parts:
        budget -= size(part)
        if budget < 0:
            break
        taken.append(part)
    return taken


def render(template: str, **values: Any) -> str:
    return _templates.get_template(template).render(**values)
