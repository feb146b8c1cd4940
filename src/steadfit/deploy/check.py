"""Runs the exported graph in ONNX Runtime beside the torch model."""

import numpy as np
import onnxruntime
import pandas as pd

from steadfit.bundle.predictor import Predictor
from steadfit.data.tables.table import fold
from steadfit.data.tables.encoding import Values, encode_values
from steadfit.schema.inputs import ImageInput
from steadfit.schema.inputs import CategoryColumn, TableInput

Feed = dict[str, np.ndarray]


def largest_difference(graph: bytes, predictor: Predictor) -> float:
    """In any probability, over made-up batches of sizes that the export has not seen."""
    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
    random, spec = np.random.default_rng(0), predictor.manifest.input
    differences = []
    for count in (1, 33):
        feed, x = (
            _images(spec, count, random) if isinstance(spec, ImageInput) else _rows(predictor, spec, count, random)
        )
        differences.append(np.abs(session.run(None, feed)[0] - predictor.probabilities(x)).max())
    return float(np.max(differences))


def _images(spec: ImageInput, count: int, random: np.random.Generator) -> tuple[Feed, np.ndarray]:
    x = (random.integers(0, 256, (count, *spec.shape)) * random.random((count, 1, 1, 1))).astype(np.uint8)
    return {"image": x}, x


def _rows(predictor: Predictor, spec: TableInput, count: int, random: np.random.Generator) -> tuple[Feed, np.ndarray]:
    """Values near the usual ones, where the probabilities are sensitive; also empty cells and unseen categories."""
    deviations = dict(zip(spec.feature_names, predictor.classifier.deviation.tolist(), strict=True))
    feed: Feed = {}
    values: list[Values] = []
    for column in spec.columns:
        if isinstance(column, CategoryColumn):
            texts = random.choice([*column.categories, "never seen"], count).tolist()
            feed[column.name] = np.array([*map(fold, texts)], object)
            values.append(pd.Categorical(texts))
        else:
            numbers = random.normal(column.fill, deviations[column.name] * column.scale, count)
            feed[column.name] = np.where(random.random(count) < 0.1, np.nan, numbers)
            values.append(feed[column.name])
    return feed, encode_values(values, spec)
