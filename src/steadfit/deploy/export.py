"""`steadfit export`: writes `model.onnx`, `classes.json` and `model-card.md`, once the graph has passed its check."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
from onnx.helper import set_model_props

from steadfit.bundle.manifest import Manifest, find_bundle
from steadfit.bundle.predictor import Predictor
from steadfit.data.store import Batch
from steadfit.data.tables.text import canonical
from steadfit.deploy.card import model_card
from steadfit.deploy.graph import build_graph
from steadfit.errors import UserError
from steadfit.schema.inputs import CategoryColumn

TOLERANCE = 1e-4


def export(run: str, out: Path) -> None:
    predictor = Predictor(bundle := find_bundle(run))
    model = build_graph(predictor)
    classes = json.dumps(predictor.manifest.classes, ensure_ascii=False)
    set_model_props(model, {"classes": classes})
    graph = model.SerializeToString()
    if not (difference := _largest_difference(graph, predictor)) <= TOLERANCE:
        raise UserError(
            f"ONNX Runtime differs from steadfit by {difference:.2g} in a probability. Nothing was written."
        )

    out.mkdir(parents=True, exist_ok=True)
    (out / "model.onnx").write_bytes(graph)
    (out / "classes.json").write_text(classes + "\n", encoding="utf-8")
    (out / "model-card.md").write_text(model_card(bundle, predictor.manifest), encoding="utf-8")
    print(f"Wrote {out / 'model.onnx'} and its card. ONNX Runtime agrees with steadfit to within {difference:.1g}.")


def _largest_difference(graph: bytes, predictor: Predictor) -> float:
    """In any probability, over made-up batches of sizes that the export has not seen."""
    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
    samples = (_made_up(predictor.manifest, count) for count in (1, 33))
    return float(np.max([np.abs(session.run(None, feed)[0] - predictor.probabilities(x)).max() for feed, x in samples]))


def _made_up(manifest: Manifest, count: int) -> tuple[dict[str, np.ndarray], Batch]:
    """Examples for the graph, and the same for the predictor. Rows have empty cells and unseen categories too."""
    random = np.random.default_rng(count)
    if not manifest.columns:
        x = (random.integers(0, 256, (count, *manifest.inputs[0].shape)) * random.random((count, 1, 1, 1))).astype(
            np.uint8
        )
        return {"image": x}, x
    feed, columns = {}, {}
    for column in manifest.columns:
        if isinstance(column, CategoryColumn):
            texts = random.choice([*column.categories, "never seen"], count).tolist()
            feed[column.name], columns[column.name] = np.array([*map(canonical, texts)], object), pd.Categorical(texts)
        else:  # near the usual value, where the probabilities are sensitive
            spread = (abs(column.fill - column.offset) or column.scale) * 10 ** random.uniform(-3, 0, count)
            numbers = np.where(random.random(count) < 0.1, np.nan, random.normal(column.fill, spread))
            feed[column.name] = columns[column.name] = numbers
    return feed, pd.DataFrame(columns)
