"""The model as MLflow loads and serves it: raw images or rows in, class names out."""

import base64
from pathlib import Path

import numpy as np
import pandas as pd

from steadfit.bundle.predictor import Predictor
from steadfit.data.images.encoding import encode_image
from steadfit.data.images.files import UnreadableImage
from steadfit.data.store import Batch
from steadfit.data.tables.table import table_from_frame
from steadfit.data.tables.values import read_columns
from steadfit.errors import UserError
from steadfit.schema.inputs import ImageInput


class Served(Predictor):
    def predict(self, request: pd.DataFrame) -> pd.DataFrame:
        if request.empty:
            raise UserError("The request has no rows.")
        spec = self.manifest.inputs[0]
        x: Batch
        if isinstance(spec, ImageInput):
            x = np.stack([_pixels(row, content, spec) for row, content in enumerate(request["image"], 1)])
        else:
            x = read_columns(table_from_frame(request, "The request"), self.manifest.columns)
        probabilities = self.probabilities(x)
        predicted = [self.manifest.classes[index] for index in probabilities.argmax(1)]
        return pd.DataFrame({"predicted": predicted, "confidence": probabilities.max(1)})


def _pixels(row: int, content: bytes | str, spec: ImageInput) -> np.ndarray:
    """Text is base64, and never a path: a request must not read the server's files."""
    try:
        return encode_image(base64.b64decode(content) if isinstance(content, str) else bytes(memoryview(content)), spec)
    except UnreadableImage as error:
        raise UserError(f"Image {row} cannot be read: {error}.") from None


def _load_pyfunc(path: str) -> Served:
    """MLflow looks for this name."""
    return Served(Path(path))
