"""The card's few lines that answer from the graph with ONNX Runtime alone, in Python and in JavaScript."""

import json
import re
from typing import Any, NamedTuple

import onnx

from steadfit.models.trained.manifest import Manifest
from steadfit.schema.inputs import CategoryColumn

TYPES = {"object": "string"}  # JavaScript's name for one of NumPy's, where it differs


class Input(NamedTuple):
    """One example's value for an input of the graph."""

    name: str  # quoted, for either language
    python: str
    javascript: str


def example_inputs(graph: onnx.ModelProto, manifest: Manifest, categories: dict[str, set[str]]) -> list[Input]:
    """A column gets a usual value. Pixels, and a text's n-grams and tokens, are zeros that stand for the user's."""
    columns = {column.name: column for column in manifest.columns}
    inputs = []
    for port in graph.graph.input:
        tensor = port.type.tensor_type
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name
        shape = [1, *(axis.dim_value or 2 for axis in tensor.shape.dim[1:])]
        if column := columns.get(port.name):
            is_category = isinstance(column, CategoryColumn)
            value: Any = max(categories.get(port.name, ()), default="") if is_category else getattr(column, "fill", 0)
            cells = f"[{_literal(value)}]"
            python = f'np.array({cells}, "{dtype}")'
        else:
            cells = f"new Array({' * '.join(map(str, shape))}).fill({'0n' if dtype == 'int64' else 0})"
            python = f'np.zeros({tuple(shape)}, "{dtype}")'
        inputs.append(
            Input(_literal(port.name), python, f'new ort.Tensor("{TYPES.get(dtype, dtype)}", {cells}, {shape})')
        )
    return inputs


def _literal(value: str | float) -> str:
    """Both languages read it alike, and no name in it can end the card's block of code or a page's script."""
    text = json.dumps(value, ensure_ascii=False)
    return re.sub("[`<\u2028\u2029]", lambda found: f"\\u{ord(found[0]):04x}", text)
