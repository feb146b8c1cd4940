"""`export --int8`: gives a model's networks eight-bit weights, and measures what that lost."""

import logging
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from steadfit import paths
from steadfit.commands.score.against import Side, compare
from steadfit.data.store import Store
from steadfit.errors import UserError
from steadfit.inputs.batch import Arrays
from steadfit.models.trained.manifest import Manifest
from steadfit.models.trained.predictor import Predictor
from steadfit.models.trained.weights import save_with_weights
from steadfit.networks.without_torch import ONNX
from steadfit.report.score_page import Against
from steadfit.report.wording import size
from steadfit.schema.model import AnswerTimes
from steadfit.tasks.registry import stored_targets

FEWEST_VALUES = 4096  # smaller arrays stay as they are, and take little room


class Int8Outcome(NamedTuple):
    against: Against
    megabytes: tuple[float, float]  # of the graph, with eight-bit weights and without
    times: tuple[AnswerTimes, AnswerTimes]

    @property
    def sentences(self) -> list[str]:
        (ours, theirs), (times, whole_times) = self.megabytes, self.times
        changed = len(self.against.differing)
        return [
            self.against.verdict + (f" They differ on {changed:,}." if self.against.manifest.classes else ""),
            f"The graph has {size(ours)} MB, against {size(theirs)}. On this machine one example takes "
            f"{times.one_ms:.1f} ms, against {whole_times.one_ms:.1f}, and a thousand take "
            f"{times.thousand_ms:,.0f} ms, against {whole_times.thousand_ms:,.0f}.",
        ]


def tested_data(manifest: Manifest, run: str) -> Store:
    """Returns the dataset that the model was tested on."""
    store = Store(paths.PROCESSED / manifest.dataset)
    is_there = (store.folder / "x.npy").exists()
    if not (is_there and store.info.hash == manifest.data_hash and store.info.folds == len(manifest.inputs)):
        raise UserError(
            f"--int8 scores the result on the test examples of {run}, and this folder lacks them. "
            "Export a run by its name in its project, after `dvc repro`."
        )
    return store


def write_quantised(standalone: Predictor, folder: Path) -> Predictor:
    """Saves a copy of a model whose networks are ONNX graphs."""
    manifest, seed = standalone.manifest, standalone.manifest.best_seed
    by_fit = {(seed, fold): standalone.weights.of_fit(seed, fold) for fold in range(len(standalone.folds))}
    if not any(name.endswith(ONNX) for name in standalone.weights.names()):
        raise UserError(
            "--int8 is for a backbone, an encoder or a large network, and this model has none. Nothing was written. "
            "For a smaller model, train a run with `recipe: small` and this one as its `teacher`."
        )
    by_fit = {fit: _with_quantised(arrays) for fit, arrays in by_fit.items()}
    save_with_weights(folder, manifest, by_fit, _with_quantised(standalone.shared))
    return Predictor(folder)


def _with_quantised(arrays: Arrays) -> Arrays:
    return {name: _quantised(array) if name.endswith(ONNX) else array for name, array in arrays.items()}


def _quantised(graph: np.ndarray) -> np.ndarray:
    from onnxruntime.quantization import QuantType, quantize_dynamic  # slow to import

    model = onnx.load_from_string(graph.tobytes())
    del model.graph.value_info[:]  # torch's notes on shapes do not all survive the quantiser's checks
    with TemporaryDirectory() as scratch:
        logging.disable(logging.WARNING)  # its advice is for static quantisation
        try:
            # `reduce_range` keeps sums from overflowing on processors without VNNI.
            options = {"per_channel": True, "reduce_range": True, "weight_type": QuantType.QInt8}
            quantize_dynamic(model, Path(scratch, "int8.onnx"), ["MatMul"], **options)
        finally:
            logging.disable(logging.NOTSET)
        model = onnx.load(Path(scratch, "int8.onnx"))
    _store_in_eight_bits(model.graph)
    return np.frombuffer(model.SerializeToString(), np.uint8)


def _store_in_eight_bits(graph: onnx.GraphProto) -> None:
    """Stores the other weights, such as filters and embeddings, in eight bits, which are widened on loading.

    ONNX Runtime's convolution in whole numbers is slower than its usual one.
    """
    for tensor in [*graph.initializer]:
        if tensor.data_type != onnx.TensorProto.FLOAT or np.prod(tensor.dims) < FEWEST_VALUES or len(tensor.dims) < 2:
            continue
        name, weights = tensor.name, numpy_helper.to_array(tensor)
        if not np.isfinite(weights).all():  # a mask
            continue
        largest = np.abs(weights).max(axis=tuple(range(1, weights.ndim)), keepdims=True)  # of each filter or word
        scale = np.where(largest > 0, largest / 127, 1).astype(np.float32)
        tensor.CopyFrom(numpy_helper.from_array(np.round(weights / scale).astype(np.int8), f"{name}/int8"))
        graph.initializer.append(numpy_helper.from_array(scale, f"{name}/scale"))
        graph.node.insert(0, helper.make_node("Mul", [f"{name}/float", f"{name}/scale"], [name]))
        graph.node.insert(0, helper.make_node("Cast", [f"{name}/int8"], [f"{name}/float"], to=onnx.TensorProto.FLOAT))


def against_original(quantised: Predictor, original: Predictor, store: Store) -> Against:
    """Each test example is answered by the fold that held it out."""
    rows, folds = store.held_out("test")
    targets = stored_targets(store, rows)
    sides = []
    for name, predictor in (("int8", quantised), ("the original", original)):
        decisions = np.array([fold.decision for fold in predictor.folds])[folds]
        predictions = predictor.task.predictions(targets, predictor.held_out(store, "test"), decisions)
        sides.append(Side(name, predictor.manifest, predictions))
    names, labels = store.examples["example"].to_numpy()[rows], original.task.shown(store.y[rows])
    return compare(sides[0], sides[1], names, labels, targets, [])
