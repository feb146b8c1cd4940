"""The short card that goes with an exported model."""

import inspect
from collections.abc import Callable
from datetime import date, timedelta
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from steadfit.bundle.manifest import Manifest, saved_scores
from steadfit.data.images.encoding import LOST_ON_WHITE
from steadfit.data.tables import text
from steadfit.data.tables.table import SPREADSHEET_ERRORS
from steadfit.report.summary import escape
from steadfit.report.wording import METRIC_NAMES, show
from steadfit.schema.inputs import CategoryColumn, InputColumn, TableInput

NORMALISER: list[Callable[..., str]] = [text.respell, text.canonical, text.category_key]  # copied into the script


def model_card(bundle: Path, manifest: Manifest) -> str:
    templates = Environment(
        loader=PackageLoader("steadfit.deploy", "."), undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    templates.filters |= {"text": escape, "python": _as_python}
    columns = manifest.columns
    return templates.get_template("card.md.jinja").render(
        run=bundle.name,
        manifest=manifest,
        metric=METRIC_NAMES[manifest.metric],
        show=show,
        kept=manifest.kept(manifest.best_seed),
        scores=(saved_scores(bundle) or {}).get(str(manifest.best_seed)),
        example_row={column.name: _usual_value(column) for column in columns},
        readers={column.name: _reader(column, manifest) for column in columns},
        padding=text.PADDING,
        spreadsheet_errors=SPREADSHEET_ERRORS,
        normaliser="\n\n".join(inspect.getsource(function) for function in NORMALISER),
        lost_on_white=LOST_ON_WHITE,
    )


def _reader(column: InputColumn, manifest: Manifest) -> str:
    """The code that turns one cell of this column, `value`, into the graph's input."""
    if column.spelling.duration:
        return "duration(value)"
    if column.kind != "category":
        return "percentage(value)" if column.spelling.needs_unit else f"{column.kind}(value)"
    match = column.spelling.match
    in_folds = [other for spec in manifest.inputs if isinstance(spec, TableInput) for other in spec.columns]
    known = [other for other in in_folds if isinstance(other, CategoryColumn) and other.name == column.name]
    # A number cannot stand for a category whose digits are written in a way of their own, such as 007.
    numbers = all(
        text.category_key(name, match).casefold() == text.category_key(name, "value")
        for other in known
        for name in other.categories
    )
    return f"category(value, {match!r}, takes_numbers={numbers})"


def _usual_value(column: InputColumn) -> Any:
    if isinstance(column, CategoryColumn):
        return column.categories[-1]
    if column.kind == "date":
        return str(date(1970, 1, 1) + timedelta(days=column.fill))
    if column.spelling.duration:
        return timedelta(days=column.fill)
    if column.spelling.needs_unit:
        return f"{100 * column.fill:.2f}%"
    return bool(round(column.fill)) if column.kind == "boolean" else float(f"{column.fill:.6g}")


def _as_python(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_as_python(key)}: {_as_python(item)}" for key, item in value.items()) + "}"
    return repr(value).removeprefix("datetime.").replace("`", r"\x60")  # which could end the code block
