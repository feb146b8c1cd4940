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
from steadfit.models.trained.loader import find_model
from steadfit.models.trained.predictor import Predictor
from steadfit.networks.encoder_files import TOKENIZER
from steadfit.networks.without_torch import open_session

TOLERANCE = 1e-4
GRAPH = "model.onnx"
HASHES = "steadfit_sha256"  # in the graph's metadata: the hash of each file, and of the graph without this entry


def export(run: str, out: Path) -> None:
    original = Predictor(find_model(run))
    encoder = original.frozen.encoder
    # The graph is written first, since it holds the hashes by which the others are known again.
    names = [GRAPH, "classes.json", "model-card.md", *(["tokenizer.json"] if encoder else []), *TO_RUN]
    outputs = Outputs(*(out / name for name in names))
    with TemporaryDirectory() as scratch:
        write_model(original, Path(scratch))
        standalone = Predictor(Path(scratch))
        files = files_to_run(standalone)
    model = build_graph(standalone)
    classes = json.dumps(original.manifest.classes, ensure_ascii=False)
    set_model_props(model, {"classes": classes})
    files[GRAPH] = model.SerializeToString()
    difference = _largest_difference(files[GRAPH], standalone, original)
    if not difference <= TOLERANCE:  # which refuses NaN too
        raise UserError(f"ONNX Runtime differs from steadfit by {difference:.2g} in an answer. Nothing was written.")

    texts = {"classes.json": classes + "\n", "model-card.md": model_card(original)}
    files |= {name: text.encode(errors="backslashreplace") for name, text in texts.items()}
    if encoder:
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
        path = out / name
        if path.exists() and name not in unchanged and path.read_bytes() != content:
            raise UserError(
                f"{path} exists, and steadfit cannot tell that it is an unchanged earlier export. "
                "Nothing was written. Move it away, or choose another folder with --out."
            )
    with outputs.writing() as partials:
        for name, partial in zip(files, partials, strict=True):
            partial.write_bytes(files[name])


def _unchanged_files(out: Path) -> set[str]:
    """Returns the names of the files that are just as an earlier export wrote them."""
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
    """Returns how far the graph or the standalone model is from the original, on made-up batches of new sizes."""
    session, largest = open_session(graph), []
    for count in (1, 33):
        feed, x = original.kind.made_up(original.manifest.inputs, count)
        for scorer in standalone.scorers:
            feed |= scorer.feed(x)
        expected = original.values(x)
        found = np.array([np.column_stack(session.run(None, feed))[:, : expected.shape[1]], standalone.values(x)])
        unit = 1
        if not original.task.gives_probabilities:  # a number's difference counts as a share of its interval
            unit = np.ptp(expected, axis=1).mean() + 1e-2 * np.abs(expected).max()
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
