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

from steadfit import paths
from steadfit.commands.export.card import model_card
from steadfit.commands.export.int8 import Int8Outcome, against_original, tested_data, write_quantised
from steadfit.commands.export.standalone import TO_RUN, files_to_run, write_model
from steadfit.commands.outputs import Outputs
from steadfit.data.store import Store
from steadfit.errors import UserError
from steadfit.graph import Graph
from steadfit.models.trained.cost import answer_times
from steadfit.models.trained.loader import find_model, read_manifest
from steadfit.models.trained.predictor import Predictor
from steadfit.models.trained.weights import GRAPH
from steadfit.networks.encoder_files import TOKENIZER
from steadfit.networks.without_torch import open_session

TOLERANCE, INT8_TOLERANCE = 1e-4, 0.05
HASHES = "steadfit_sha256"  # in the graph's metadata: the hash of each file, and of the graph without this entry


def export(run: str, out: Path, int8: bool = False) -> None:
    original = Predictor(find_model(run))
    encoder = original.frozen.encoder
    # The graph is written first, since it holds the hashes by which the others are known again.
    names = [GRAPH, "classes.json", "model-card.md", *(["tokenizer.json"] if encoder else []), *TO_RUN]
    outputs = Outputs(*(out / name for name in names))
    store = tested_data(read_manifest(original.folder), run) if int8 else None
    classes = json.dumps(original.manifest.classes, ensure_ascii=False)
    with TemporaryDirectory() as folder:
        scratch = Path(folder)
        standalone = write_model(original, scratch / "whole", large_too=int8)
        model = build_graph(standalone)
        difference = _checked_difference(model, standalone, original, counts=(1, 33), tolerance=TOLERANCE)
        outcome = None
        if store:
            standalone, model, outcome = _in_eight_bits(standalone, model, original, store, scratch)
        set_model_props(model, {"classes": classes})
        files = {GRAPH: model.SerializeToString()}
        files |= files_to_run(standalone, files[GRAPH], scratch / "export")

    texts = {"classes.json": classes + "\n", "model-card.md": model_card(original, model, outcome)}
    files |= {name: text.encode(errors="backslashreplace") for name, text in texts.items()}
    if encoder:
        files["tokenizer.json"] = encoder.arrays[TOKENIZER].tobytes()
    model.metadata_props.add(key=HASHES, value=json.dumps({name: _sha256(files[name]) for name in names}))
    files[GRAPH] = model.SerializeToString()
    _write(out, outputs, {name: files[name] for name in names})
    if original.manifest.columns and not original.manifest.screened:
        print("warning: an earlier steadfit trained this model, so it may hold names. See its card.", file=sys.stderr)
    before = "Without --int8, " if int8 else ""
    print(f"Wrote {out}. {before}ONNX Runtime agrees with steadfit to within {difference:.1g}.")
    if outcome:
        print("\n".join(outcome.sentences))
    print("To use it elsewhere, go there and run: pip install -r requirements.txt && python predict.py PATH")


def _in_eight_bits(
    whole: Predictor, whole_graph: onnx.ModelProto, original: Predictor, store: Store, scratch: Path
) -> tuple[Predictor, onnx.ModelProto, Int8Outcome]:
    quantised = tested = write_quantised(whole, scratch / "int8")
    graph = build_graph(quantised)
    # Its inputs are rounded to the range of their batch, so only single examples must agree.
    _checked_difference(graph, quantised, quantised, counts=(1,), tolerance=INT8_TOLERANCE)
    scored = Predictor(original.folder, cache=paths.FEATURES, as_scored=True)
    if scored.manifest.ships_one:  # that one has learnt from every example, so the folds' students stand for it
        tested = write_quantised(write_model(scored, scratch / "folds", large_too=True), scratch / "int8-folds")
    sizes = graph.ByteSize() / 1e6, whole_graph.ByteSize() / 1e6
    times = answer_times(quantised, store.x), answer_times(whole, store.x)
    return quantised, graph, Int8Outcome(against_original(tested, scored, store), sizes, times)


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


def _checked_difference(
    graph: onnx.ModelProto, standalone: Predictor, original: Predictor, counts: tuple[int, ...], tolerance: float
) -> float:
    """Returns how far the graph or the standalone model is from the original, on made-up batches of new sizes."""
    session, largest = open_session(graph.SerializeToString()), []
    for count in counts:
        feed, x = original.kind.made_up(original.manifest.inputs, count)
        for scorer in standalone.scorers:
            feed |= scorer.feed(x)
        expected = original.values(x)
        found = np.array([np.column_stack(session.run(None, feed))[:, : expected.shape[1]], standalone.values(x)])
        unit = 1
        if not original.task.gives_probabilities:  # a number's difference counts as a share of its interval
            unit = np.ptp(expected, axis=1).mean() + 1e-2 * np.abs(expected).max()
        largest.append(np.abs(found - expected).max() / (unit or 1))
    difference = float(np.max(largest))
    if not difference <= tolerance:  # which refuses NaN too
        raise UserError(f"ONNX Runtime differs from steadfit by {difference:.2g} in an answer. Nothing was written.")
    return difference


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
