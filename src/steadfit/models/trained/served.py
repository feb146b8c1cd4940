"""The model as MLflow, `serve` and `load` use it: raw images or rows in, class names and probabilities out."""

import warnings
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from steadfit.data.read.new import NewBatch
from steadfit.data.read.readers import NewReader, new_reader
from steadfit.models.trained.manifest import Manifest
from steadfit.models.trained.predictor import Predictor


def reader_for(manifest: Manifest, sheet: str | None = None, encoding: str = "utf-8") -> NewReader:
    return new_reader(manifest.inputs[0], manifest.columns, manifest.identifiers, manifest.people, sheet, encoding)


class Served(Predictor):
    def predict(self, request: pd.DataFrame) -> pd.DataFrame:
        """MLflow calls this. The answers have the request's index, so that pandas puts each beside its own row."""
        answers, drift = self.answer(reader_for(self.manifest).from_frame(request))
        for warning in drift:
            warnings.warn(warning, stacklevel=2)
        return answers.set_axis(request.index)

    def answer(self, batches: Iterable[NewBatch]) -> tuple[pd.DataFrame, list[str]]:
        """Returns the answers, indexed by the examples' names, and the reader's warnings."""
        parts, noted = [], []
        for batch in batches:
            if len(batch.x):
                parts.append(pd.DataFrame(self.answers(batch.x), batch.names))
            noted += batch.warnings
        return parts[0] if len(parts) == 1 else pd.concat(parts), noted


def _load_pyfunc(path: str) -> Served:
    """MLflow looks for this name in this module, for the models that were logged earlier too."""
    return Served(Path(path))
