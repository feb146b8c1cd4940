"""The part of an export that runs by itself: the model without torch, steadfit's own code, and two scripts."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from steadfit.commands.export.card import render
from steadfit.commands.export.source import zipped_source
from steadfit.inputs.batch import Arrays, under, without
from steadfit.installation import FOR_IMAGES, TO_ANSWER, pinned
from steadfit.models.calibration import CALIBRATION, INTERVALS
from steadfit.models.frozen.scorer import BESIDE, ENCODER
from steadfit.models.probe import BACKBONE, TRAINING_ANSWERS
from steadfit.models.registry import model_needs_torch
from steadfit.models.trained.manifest import MANIFEST
from steadfit.models.trained.predictor import Predictor
from steadfit.models.trained.weights import DECISION, GRAPH, REFIT, WEIGHTS, WHOLE, lend_to_graph, save_with_weights
from steadfit.networks.encoder_files import TOKENIZER
from steadfit.networks.without_torch import ONNX

SOURCE = "steadfit.zip"
COMMANDS = {"predict": "PATH [--out FILE]", "serve": "[--host HOST] [--port PORT]"}
TO_RUN = [SOURCE, MANIFEST, WEIGHTS, "predict.py", "serve.py", "requirements.txt", "Dockerfile"]
FOR_COMMANDS = ("filelock", "platformdirs", "psutil", "starlette", "tabulate", "uvicorn")
LARGE_BYTES = 100_000
AROUND_A_NETWORK = (CALIBRATION, INTERVALS, DECISION)  # the arrays of a fit that are not its network's


def write_model(predictor: Predictor, folder: Path, large_too: bool = False) -> Predictor:
    """Saves the best seed, with each torch network as ONNX. It leaves out the typical cells of `explain`.

    With `large_too`, a large dense network becomes ONNX as well, though NumPy could answer for it.
    """
    manifest, seed = predictor.manifest, predictor.manifest.best_seed
    weights = predictor.weights
    by_fit = {
        (seed, fold): _without_torch(predictor, fold, weights.of_fit(seed, fold), large_too)
        for fold in range(len(manifest.inputs))
    }
    shared = {name: array for name, array in predictor.shared.items() if name != TRAINING_ANSWERS}
    for prefix, extractor in zip((BACKBONE, ENCODER, BESIDE), (predictor.extractor, *predictor.frozen), strict=True):
        if extractor:
            shared = _with_graph(shared, prefix, extractor.network.as_onnx(), (TOKENIZER,))
    content = manifest.model_dump(exclude={"inputs": {"__all__": {"columns": {"__all__": {"usual": {"typical"}}}}}})
    changes = {"fits": manifest.fits_of(seed), "ships_one": False}
    save_with_weights(folder, manifest.model_validate(content | changes), by_fit, without(WHOLE, shared))
    return Predictor(folder)


def _without_torch(predictor: Predictor, fold: int, arrays: Arrays, large_too: bool) -> Arrays:
    """Returns the arrays that one fit answers with, and an ONNX graph in place of any that need torch."""
    arrays = without(REFIT, arrays) | under(REFIT, arrays)
    spec = predictor.manifest.model_of(fold)
    network, prefix = (spec.members[0], "network/") if spec.members else (spec, "")
    weights = without(AROUND_A_NETWORK, under(prefix, arrays))
    is_large = large_too and sum(array.nbytes for array in weights.values()) > LARGE_BYTES
    if not (network.kind == "network" and (model_needs_torch(network) or is_large) and weights) or ONNX in weights:
        return arrays
    from steadfit.networks.building import load_network

    model = load_network(network, predictor.manifest.inputs[fold].shape, predictor.task.width, weights)
    return _with_graph(arrays, prefix, model.as_onnx(with_features=True), AROUND_A_NETWORK)


def _with_graph(arrays: Arrays, prefix: str, graph: Any, kept: tuple[str, ...]) -> Arrays:
    """Replaces the arrays under `prefix` by the graph, except those whose names start with one of `kept`."""
    replaced = {prefix + name for name in without(kept, under(prefix, arrays))}
    others = {name: array for name, array in arrays.items() if name not in replaced}
    return others | {prefix + ONNX: np.frombuffer(graph.SerializeToString(), np.uint8)}


def files_to_run(predictor: Predictor, graph: bytes, scratch: Path) -> dict[str, bytes]:
    """Returns the content of each file in `TO_RUN`. `predictor` is a model that `write_model` saved."""
    packages = [*TO_ANSWER, *FOR_COMMANDS]
    if predictor.manifest.takes_images:
        packages += FOR_IMAGES
    if any(name.endswith(ONNX) for name in predictor.weights.names()):
        packages.append("onnxruntime")
    if predictor.manifest.encoder:
        packages.append("tokenizers")
    texts = {
        f"{command}.py": render("script.py.jinja", command=command, usage=usage, source=SOURCE)
        for command, usage in COMMANDS.items()
    }
    texts["requirements.txt"] = "".join(f"{line}\n" for line in pinned(packages))
    texts["Dockerfile"] = render(
        "Dockerfile.jinja", python="{}.{}".format(*sys.version_info), files=[GRAPH, *TO_RUN[:-2]]
    )
    seed, weights = predictor.manifest.best_seed, predictor.weights
    by_fit = {(seed, fold): _lent(weights.of_fit(seed, fold), graph) for fold in range(len(predictor.folds))}
    save_with_weights(scratch, predictor.manifest, by_fit, _lent(predictor.shared, graph))
    model = {name: (scratch / name).read_bytes() for name in (MANIFEST, WEIGHTS)}
    return model | {name: text.encode() for name, text in texts.items()} | {SOURCE: zipped_source(predictor.manifest)}


def _lent(arrays: Arrays, graph: bytes) -> Arrays:
    """Leaves out of each network the weights that the whole graph holds too."""
    kept = dict(arrays)
    for name in filter(lambda name: name.endswith(ONNX), arrays):
        network = kept.pop(name).tobytes()
        tensors = [tensor.raw_data for tensor in onnx.load_from_string(network).graph.initializer]
        kept |= lend_to_graph(name, network, [tensor for tensor in tensors if len(tensor) > 1000], graph)
    return kept
