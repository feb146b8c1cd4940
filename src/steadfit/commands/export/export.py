"""`steadfit export`: writes a model as ONNX and as a folder that runs by itself, once both have passed their check."""

import hashlib
import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx.helper import set_model_props

from steadfit.commands.export.card import model_card
from steadfit.commands.export.standalone import TO_RUN, files_to_run, write_model
from steadfit.commands.outputs import Outputs
from steadfit.errors import UserError
from steadfit.graph import Graph
from steadfit.models.trained.loader import find_bundle
from steadfit.models.trained.predictor import Predictor
from steadfit.networks.encoder_files import TOKENIZER
from steadfit.networks.without_torch import open_session

TOLERANCE = 1e-4
GRAPH = "model.onnx"
HASHES = "steadfit_sha256"  # in the graph's metadata: the hash of each file, and of the graph without this entry


def export(run: str, out: Path) -> None:
    original = Predictor(find_bundle(run))
    # The graph is first, since it vouches for the others.
    names = [GRAPH, "classes.json", "model-card.md", *["tokenizer.json"] * bool(original.frozen.encoder), *TO_RUN]
    outputs = Outputs(*(out / name for name in names))
    with TemporaryDirectory() as scratch:
        write_model(original, Path(scratch))
        files = files_to_run(standalone := Predictor(Path(scratch)))
    model, classes = build_graph(standalone), json.dumps(original.manifest.classes, ensure_ascii=False)
    set_model_props(model, {"classes": classes})
    files[GRAPH] = model.SerializeToString()
    if not (difference := _largest_difference(files[GRAPH], standalone, original)) <= TOLERANCE:
        raise UserError(f"ONNX Runtime differs from steadfit by {difference:.2g} in an answer. Nothing was written.")

    texts = {"classes.json": classes + "\n", "model-card.md": model_card(original)}
    files |= {name: text.encode(errors="backslashreplace") for name, text in texts.items()}
    if encoder := original.frozen.encoder:
        files["tokenizer.json"] = encoder.arrays[TOKENIZER].tobytes()
    model.metadata_props.add(key=HASHES, value=json.dumps({name: _sha256(files[name]) for name in names}))
    files[GRAPH] = model.SerializeToString()
    _write(out, outputs, {name: files[name] for name in names})
    if original.manifest.columns and not original.manifest.screened:
        print("warning: an earlier steadfit trained this model, so it may hold names. See its card.", file=sys.stderr)
    print(f"Wrote {out}. ONNX Runtime agrees with steadfit to within {difference:.1g}.")
    print("To use it elsewhere, go there and run: pip install -r requirements.txt && python predict.py PATH")


def _write(out: Path, outputs: Outputs, files: dict[str, bytes]) -> None:
    unchanged = _unchanged_files(out)
    for name, content in files.items():
        if (path := out / name).exists() and name not in unchanged and path.read_bytes() != content:
            raise UserError(
                f"{path} exists, and steadfit cannot tell that it is an unchanged earlier export. "
                "Nothing was written. Move it away, or choose another folder with --out."
            )
    with outputs.writing() as partials:
        for name, partial in zip(files, partials, strict=True):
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


def _largest_difference(graph: bytes, standalone: Predictor, original: Predictor) -> float:
    """Over made-up batches of sizes that the export has not seen. For a number, it is a share of the interval."""
    session, largest, manifest = open_session(graph), [], original.manifest
    for feed, x in (original.kind.made_up(manifest.inputs, count) for count in (1, 33)):
        expected = original.values(x)
        feed |= {name: own for scorer in standalone.scorers for name, own in scorer.feed(x).items()}
        found = np.array([np.column_stack(session.run(None, feed))[:, : expected.shape[1]], standalone.values(x)])
        unit = (
            1 if original.task.gives_probabilities else np.ptp(expected, axis=1).mean() + 1e-2 * np.abs(expected).max()
        )
        largest.append(np.abs(found - expected).max() / (unit or 1))
    return float(np.max(largest))


def build_graph(predictor: Predictor) -> onnx.ModelProto:
    graph = Graph()
    encoded = predictor.kind.add_inputs(graph, predictor.manifest.inputs)
    _, example = predictor.kind.made_up(predictor.manifest.inputs, 1)
    raw = [
        fold.model.add_to(graph, fold.scorer.add_to(graph, x, example))
        for fold, x in zip(predictor.folds, encoded, strict=True)
    ]
    predictor.task.add_answer(graph, raw, predictor.decision)
    return graph.model()
