"""The input kinds, by the name that a dataset and a model store."""

from typing import Any

from steadfit.inputs.image.kind import Images
from steadfit.inputs.interface import InputKind
from steadfit.inputs.table.kind import Tables
from steadfit.schema.inputs import Input, StoredInput

INPUT_KINDS: dict[str, InputKind[Any, Any]] = {"image": Images(), "table": Tables()}


def input_kind(spec: Input | StoredInput) -> InputKind[Any, Any]:
    return INPUT_KINDS[spec.kind]
