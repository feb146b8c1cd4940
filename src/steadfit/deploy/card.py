"""The short card that goes with an exported model."""

import inspect
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from steadfit.bundle.loader import saved_scores
from steadfit.bundle.predictor import Predictor
from steadfit.inputs.table import text
from steadfit.inputs.text import ngrams
from steadfit.metrics import find_metric
from steadfit.report.summary import escape
from steadfit.schema.inputs import CategoryColumn, InputColumn
from steadfit.sources.images.encoding import LOST_ON_WHITE
from steadfit.sources.tables.people import names_people
from steadfit.tasks.classification.task import decision_weights

NORMALISER: list[Callable[..., str]] = [text.respell, text.canonical, text.category_key]  # copied into the script


def model_card(predictor: Predictor) -> str:
    bundle, manifest = predictor.folder, predictor.manifest
    templates = Environment(
        loader=PackageLoader("steadfit.deploy", "cards"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"text": escape, "python": _as_python}
    columns = manifest.columns
    values: dict[str, set[str]] = {}  # of each category column, in any fold
    for column in (column for spec in manifest.inputs for column in spec.columns):
        if isinstance(column, CategoryColumn):
            values.setdefault(column.name, set()).update(column.known)
    unlisted = [
        name
        for name, own in values.items()
        if not manifest.screened and names_people(name, pd.Series([*own], dtype="str"), False)
    ]
    return templates.get_template(f"{manifest.inputs[0].kind}.md.jinja").render(
        input=manifest.inputs[0],
        run=bundle.name,
        manifest=manifest,
        metric=find_metric(manifest.chosen_by, manifest.task),
        threshold=_threshold(predictor) if predictor.task.exclusive else None,
        values={name: own for name, own in values.items() if name not in unlisted},
        kept=manifest.kept(manifest.best_seed),
        scores=(saved_scores(bundle) or {}).get(str(manifest.best_seed)),
        example_row={column.name: None if column.name in unlisted else _placeholder(column) for column in columns},
        readers={column.name: _reader(column, values) for column in columns},
        padding=text.PADDING,
        spreadsheet_errors=text.SPREADSHEET_ERRORS,
        normaliser="\n\n".join(inspect.getsource(function) for function in NORMALISER),
        texts=[column for column in columns if column.format.text],
        ngrams=inspect.getsource(ngrams).partition("import numpy as np")[2].strip(),
        image=getattr(manifest.inputs[0], "image", None),
        lost_on_white=LOST_ON_WHITE,
    )


def _threshold(predictor: Predictor) -> str:
    classes, positive = predictor.manifest.classes, predictor.manifest.positive
    weights = decision_weights(predictor.decision)
    if len(classes) == 2:
        goal = ", which was chosen for {} {:g}".format(*predictor.manifest.goal) if predictor.manifest.goal else ""
        threshold = weights[1 - positive] / weights.sum()
        return f"The answer is {escape(classes[positive])} where its probability is above {threshold:.6g}{goal}"
    weighted = " times a weight that favours the rare classes" if weights.min() < 1 else ""
    return f"None. The answer is the class with the highest probability{weighted}"


def _reader(column: InputColumn, values: dict[str, set[str]]) -> str:
    """The code that turns one cell of this column, `value`, into the graph's input."""
    if column.format.text:
        return "prose(value)"
    if column.format.duration:
        return "duration(value)"
    if column.kind != "category":
        return "percentage(value)" if column.format.needs_unit else f"{column.kind}(value)"
    if column.format.separator:
        return f"tags(value, {column.format.separator!r})"
    match = column.format.match
    # A number cannot stand for a category whose digits are written in a way of their own, such as 007.
    numbers = all(
        text.category_key(name, match).casefold() == text.category_key(name, "value") for name in values[column.name]
    )
    return f"category(value, {match!r}, takes_numbers={numbers})"


def _placeholder(column: InputColumn) -> Any:
    """A value of the right form that comes from no row."""
    if column.format.text:
        return "Some text"
    if isinstance(column, CategoryColumn):
        return column.categories[-1]
    if column.kind == "date":
        return "2024-01-31"
    if column.format.duration:
        return timedelta(hours=1)
    return "25%" if column.format.needs_unit else False if column.kind == "boolean" else 1.0


def _as_python(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_as_python(key)}: {_as_python(item)}" for key, item in value.items()) + "}"
    return repr(value).removeprefix("datetime.").replace("`", r"\x60")  # which could end the code block
