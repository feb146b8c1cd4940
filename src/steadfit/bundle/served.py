"""The model as MLflow, `serve` and `load` use it: raw images or rows in, class names and probabilities out."""

import base64
import warnings
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from steadfit.batch import Batch
from steadfit.bundle.predictor import Predictor
from steadfit.errors import UserError
from steadfit.inputs.table.drift import drift_warnings
from steadfit.schema.inputs import ImageInput
from steadfit.sources.images.encoding import encode_image
from steadfit.sources.images.files import UnreadableImage
from steadfit.sources.tables.table import Table, table_from_frame
from steadfit.sources.tables.values import read_columns

NAME = "The request"  # in messages
IMAGE = "image"  # the column that holds image files
BATCH = 256  # images that are decoded at one time

Examples = Table | list[Any]  # rows, or image files as bytes or in base64


def output_types(classes: list[str]) -> dict[str, str]:
    """An answer's columns, with MLflow's names for their types. `unfamiliar` is None if the model cannot tell."""
    by_class = {f"p_{name}": "double" for name in classes}
    return {"predicted": "string", "confidence": "double", **by_class, "unfamiliar": "boolean"}


class Served(Predictor):
    def predict(self, request: pd.DataFrame) -> pd.DataFrame:
        """MLflow calls this. The answers have the request's index, so that pandas puts each beside its own row."""
        if columns := self.manifest.columns:
            categories = [column.name for column in columns if column.kind == "category"]
            floats = request.filter(categories).select_dtypes("float64")
            request = request.assign(**{str(name): values.map(_as_written) for name, values in floats.items()})
        answers, drift = self.answer(table_from_frame(request, NAME) if columns else [*request[IMAGE]])
        for warning in drift:
            warnings.warn(warning, stacklevel=2)
        return answers.set_axis(request.index)

    def answer(self, examples: Examples) -> tuple[pd.DataFrame, list[str]]:
        """The columns of `output_types`, and warnings about rows that are unlike those of training."""
        if not len(examples.cells if isinstance(examples, Table) else examples):
            raise UserError(f"{examples.name if isinstance(examples, Table) else NAME} has no rows.")
        if isinstance(examples, Table):
            rows = read_columns(examples, self.manifest.columns)
            return self._output(rows), drift_warnings(rows, self.manifest.columns)
        spec = self.manifest.inputs[0]
        assert isinstance(spec, ImageInput)
        return self.answer_images(_pixels(row, file, spec) for row, file in enumerate(examples, 1)), []

    def answer_images(self, images: Iterator[np.ndarray]) -> pd.DataFrame:
        """For one or more images, as pixels of the model's shape."""
        batches = iter(lambda: list(islice(images, BATCH)), [])
        return pd.concat([self._output(np.stack(batch)) for batch in batches], ignore_index=True)

    def _output(self, batch: Batch) -> pd.DataFrame:
        probabilities, unfamiliar = self.answers(batch)
        chosen = self.decide(probabilities)
        predicted = [self.manifest.classes[index] for index in chosen]
        columns = [predicted, probabilities[np.arange(len(chosen)), chosen], *probabilities.T, unfamiliar]
        return pd.DataFrame(dict(zip(output_types(self.manifest.classes), columns, strict=True)))


def _as_written(value: float) -> float:
    """MLflow widens a float32 column, which turns the category 1.1 into 1.100000023841858."""
    is_widened = abs(value) < 2**24 and float(np.float32(value)) == value and float(f"{value:.12g}") != value
    return float(str(np.float32(value))) if is_widened else value


def _pixels(row: int, content: Any, spec: ImageInput) -> np.ndarray:
    """Text is base64, and never a path: a request must not read the server's files."""
    try:
        file = base64.b64decode(content) if isinstance(content, str) else bytes(memoryview(content))
    except (ValueError, TypeError):
        raise UserError(f"Image {row} is not the content of a file, as bytes or in base64.") from None
    try:
        return encode_image(file, spec)
    except UnreadableImage as error:
        raise UserError(f"Image {row} cannot be read: {error}.") from None


def _load_pyfunc(path: str) -> Served:
    """MLflow looks for this name."""
    return Served(Path(path))
