"""Writes `model.onnx`, `classes.json` and `model-card.md`, once the graph has passed its check."""

import json
from importlib.util import find_spec
from pathlib import Path

from steadfit.bundle.manifest import find_bundle
from steadfit.errors import UserError, missing_extra

TOLERANCE = 1e-4


def export(run: str, out: Path) -> None:
    bundle = find_bundle(run)
    if not all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise missing_extra("Exporting", "export")
    from onnx.helper import set_model_props
    from torch.onnx import OnnxExporterError

    from steadfit.bundle.predictor import Predictor
    from steadfit.deploy.card import model_card
    from steadfit.deploy.check import largest_difference
    from steadfit.deploy.graph import build_graph

    predictor = Predictor(bundle)
    try:
        model = build_graph(predictor)
    except OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise UserError(f"torch cannot export the network of {run} to ONNX: {cause}") from None
    classes = json.dumps(predictor.manifest.classes, ensure_ascii=False)
    set_model_props(model, {"classes": classes})
    graph = model.SerializeToString()
    if not (difference := largest_difference(graph, predictor)) <= TOLERANCE:
        raise UserError(f"ONNX Runtime differs from torch by {difference:.2g} in a probability. Nothing was written.")

    out.mkdir(parents=True, exist_ok=True)
    (out / "model.onnx").write_bytes(graph)
    (out / "classes.json").write_text(classes + "\n", encoding="utf-8")
    (out / "model-card.md").write_text(model_card(bundle, predictor.manifest), encoding="utf-8")
    print(f"Wrote {out / 'model.onnx'} and its card. ONNX Runtime agrees with torch to within {difference:.1g}.")
