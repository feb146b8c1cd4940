"""What a model takes and gives, as `serve` describes it at `/inputs`."""

from typing import Any

import numpy as np

from steadfit.bundle.predictor import Predictor
from steadfit.schema.inputs import IMAGE, ImageInput, InputColumn

EXAMPLES = {"number": 1, "boolean": False, "date": "2024-01-31", "duration": "1:30:00", "text": "Some text"}


def describe_interface(model: Predictor) -> dict[str, Any]:
    manifest, task, first = model.manifest, model.task, model.manifest.inputs[0]
    known = manifest.categories if manifest.screened else {}  # an earlier model's may be people's names
    inputs = [_column(column, sorted(known.get(column.name, set()) - {""})) for column in manifest.columns]
    if isinstance(first, ImageInput) or first.image:
        inputs.append({"name": IMAGE, "type": "image", "example": "an image file of any size, in base64"})
    answer = task.columns(none := np.empty((0, task.answer_width)), task.choose(none, model.decision))
    return {
        "task": manifest.task,
        "classes": manifest.classes,
        "example": {"dataframe_records": [{own["name"]: own.pop("example") for own in inputs}]},
        "inputs": inputs,
        "outputs": [*answer, "unfamiliar"],
    }


def _column(column: InputColumn, values: list[str]) -> dict[str, Any]:
    """No example comes from a row."""
    form = column.format
    kind = "text" if form.text else "duration" if form.duration else "tags" if form.separator else column.kind
    if kind in ("category", "tags"):
        return {"name": column.name, "type": kind, "values": values, "example": next(iter(values), None)}
    described = {"name": column.name, "type": kind, "example": "25%" if form.needs_unit else EXAMPLES[kind]}
    return described | ({"unit": form.unit} if form.unit else {})
