"""`steadfit export`: writes `model.onnx`, `classes.json` and `model-card.md`, once the graph has passed its check."""

import hashlib
import json
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
from google.protobuf.message import DecodeError
from onnx.helper import set_model_props

from steadfit.batch import Batch
from steadfit.bundle.manifest import Manifest, find_bundle
from steadfit.bundle.predictor import Predictor
from steadfit.deploy.card import model_card
from steadfit.deploy.graph import build_graph
from steadfit.deploy.outputs import Outputs
from steadfit.errors import UserError
from steadfit.schema.inputs import CategoryColumn

TOLERANCE = 1e-4
GRAPH = "model.onnx"
FILES = (GRAPH, "classes.json", "model-card.md")  # the graph is first, since it vouches for the others
HASHES = "steadfit_sha256"  # in the graph's metadata: the hash of each file, and of the graph without this entry


def export(run: str, out: Path) -> None:
    outputs = Outputs(*(out / name for name in FILES))
    predictor = Predictor(find_bundle(run))
    model = build_graph(predictor)
    classes = json.dumps(predictor.manifest.classes, ensure_ascii=False)
    set_model_props(model, {"classes": classes})
    graph = model.SerializeToString()
    if not (difference := _largest_difference(graph, predictor)) <= TOLERANCE:
        raise UserError(
            f"ONNX Runtime differs from steadfit by {difference:.2g} in a probability. Nothing was written."
        )

    texts = {"classes.json": classes + "\n", "model-card.md": model_card(predictor)}
    files = {name: text.encode(errors="backslashreplace") for name, text in texts.items()}
    hashes = {name: _sha256(content) for name, content in (files | {GRAPH: graph}).items()}
    model.metadata_props.add(key=HASHES, value=json.dumps(hashes))
    _write(out, outputs, {GRAPH: model.SerializeToString()} | files)
    if predictor.manifest.columns and not predictor.manifest.screened:
        print("warning: an earlier steadfit trained this model, so it may hold names. See its card.", file=sys.stderr)
    print(f"Wrote {out / GRAPH} and its card. ONNX Runtime agrees with steadfit to within {difference:.1g}.")


def _write(out: Path, outputs: Outputs, files: dict[str, bytes]) -> None:
    unchanged = _unchanged_files(out)
    for name, content in files.items():
        if (path := out / name).exists() and name not in unchanged and path.read_bytes() != content:
            raise UserError(
                f"{path} exists, and steadfit cannot tell that it is an unchanged earlier export. "
                "Nothing was written. Move it away, or choose another folder with --out."
            )
    with outputs.writing() as partials:
        for name, partial in zip(FILES, partials, strict=True):
            partial.write_bytes(files[name])


def _unchanged_files(out: Path) -> set[str]:
    """The names of the files that are just as an earlier export wrote them."""
    try:
        model = onnx.load_from_string((out / GRAPH).read_bytes())
        entry = next(entry for entry in model.metadata_props if entry.key == HASHES)
        hashes = json.loads(entry.value)
    except (FileNotFoundError, DecodeError, StopIteration, ValueError):
        return set()
    model.metadata_props.remove(entry)
    found = {path.name: path.read_bytes() for path in out.iterdir() if path.name in hashes}
    found[GRAPH] = model.SerializeToString()
    return {name for name, content in found.items() if _sha256(content) == hashes.get(name)}


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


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
            feed[column.name] = np.array(texts, object)
            columns[column.name] = pd.Categorical(texts)
        else:  # near the usual value, where the probabilities are sensitive
            spread = (abs(column.fill - column.offset) or column.scale) * 10 ** random.uniform(-3, 0, count)
            numbers = np.where(random.random(count) < 0.1, np.nan, random.normal(column.fill, spread))
            feed[column.name] = columns[column.name] = numbers
    return feed, pd.DataFrame(columns)
