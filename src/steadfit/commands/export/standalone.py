"""The part of an export that runs by itself: the model without torch, steadfit's own code, and two scripts."""

import io
import sys
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

import numpy as np

from steadfit.commands.export.card import render
from steadfit.inputs.batch import Arrays, under, without
from steadfit.installation import TO_ANSWER, pinned
from steadfit.models.calibration import CALIBRATION, INTERVALS
from steadfit.models.frozen.scorer import BESIDE, ENCODER
from steadfit.models.probe import BACKBONE, TRAINING_ANSWERS
from steadfit.models.registry import model_needs_torch
from steadfit.models.trained.loader import open_weights
from steadfit.models.trained.manifest import MANIFEST
from steadfit.models.trained.predictor import Predictor, needs_torch
from steadfit.models.trained.weights import DECISION, REFIT, WEIGHTS, save_weights
from steadfit.networks.encoder_files import TOKENIZER
from steadfit.networks.without_torch import ONNX
from steadfit.paths import PACKAGE

SOURCE = "steadfit.zip"
COMMANDS = {"predict": "PATH [--out FILE]", "serve": "[--host HOST] [--port PORT]"}
TO_RUN = [SOURCE, MANIFEST, WEIGHTS, "predict.py", "serve.py", "requirements.txt", "Dockerfile"]
FOR_COMMANDS = ("filelock", "platformdirs", "psutil", "starlette", "tabulate", "uvicorn")
AROUND_A_NETWORK = (CALIBRATION, INTERVALS, DECISION)  # the arrays of a fit that are not its network's


def write_model(predictor: Predictor, folder: Path) -> None:
    """Saves the best seed, with each torch network as ONNX. It leaves out the typical cells of `explain`."""
    manifest, seed = predictor.manifest, predictor.manifest.best_seed
    weights = open_weights(predictor.folder)
    by_fit = {
        (seed, fold): _without_torch(predictor, fold, weights.of_fit(seed, fold))
        for fold in range(len(manifest.inputs))
    }
    shared = {name: array for name, array in predictor.shared.items() if name != TRAINING_ANSWERS}
    for prefix, extractor in zip((BACKBONE, ENCODER, BESIDE), (predictor.extractor, *predictor.frozen), strict=True):
        if extractor:
            shared = _with_graph(shared, prefix, extractor.network.as_onnx(), (TOKENIZER,))
    content = manifest.model_dump(exclude={"inputs": {"__all__": {"columns": {"__all__": {"usual": {"typical"}}}}}})
    changes = {"fits": manifest.fits_of(seed), "weights_hash": save_weights(folder, by_fit, shared)}
    manifest.model_validate(content | changes).write(folder / MANIFEST)


def _without_torch(predictor: Predictor, fold: int, arrays: Arrays) -> Arrays:
    """Returns the arrays that one fit answers with, and an ONNX graph in place of any that need torch."""
    arrays = without(REFIT, arrays) | under(REFIT, arrays)
    spec = predictor.manifest.model_of(fold)
    network, prefix = (spec.members[0], "network/") if spec.members else (spec, "")
    weights = without(AROUND_A_NETWORK, under(prefix, arrays))
    if not (network.kind == "network" and model_needs_torch(network) and weights) or ONNX in weights:
        return arrays
    from steadfit.networks.building import load_network

    model = load_network(network, predictor.manifest.inputs[fold].shape, predictor.task.width, weights)
    return _with_graph(arrays, prefix, model.as_onnx(with_features=True), AROUND_A_NETWORK)


def _with_graph(arrays: Arrays, prefix: str, graph: Any, kept: tuple[str, ...]) -> Arrays:
    """Replaces the arrays under `prefix` by the graph, except those whose names start with one of `kept`."""
    replaced = {prefix + name for name in without(kept, under(prefix, arrays))}
    others = {name: array for name, array in arrays.items() if name not in replaced}
    return others | {prefix + ONNX: np.frombuffer(graph.SerializeToString(), np.uint8)}


def files_to_run(predictor: Predictor) -> dict[str, bytes]:
    """Returns the content of each file in `TO_RUN`. `predictor` is the model that `write_model` saved."""
    packages = [*TO_ANSWER, *FOR_COMMANDS]
    if needs_torch(predictor.manifest):  # its networks are now ONNX graphs
        packages.append("onnxruntime")
    if predictor.manifest.encoder:
        packages.append("tokenizers")
    texts = {
        f"{command}.py": render("script.py.jinja", command=command, usage=usage, source=SOURCE)
        for command, usage in COMMANDS.items()
    }
    texts["requirements.txt"] = "".join(f"{line}\n" for line in pinned(packages))
    texts["Dockerfile"] = render("Dockerfile.jinja", python="{}.{}".format(*sys.version_info), files=TO_RUN[:-2])
    model = {name: (predictor.folder / name).read_bytes() for name in (MANIFEST, WEIGHTS)}
    return model | {name: text.encode() for name, text in texts.items()} | {SOURCE: _source()}


def _source() -> bytes:
    """Returns steadfit's source as a zip file. It stores no dates, so the same code gives the same bytes."""
    content = io.BytesIO()
    with ZipFile(content, "w") as archive:
        for path in sorted({*PACKAGE.rglob("*.py")} - {*PACKAGE.glob("template/**/*.py")}):
            archive.writestr(ZipInfo(path.relative_to(PACKAGE.parent).as_posix()), path.read_bytes(), ZIP_DEFLATED)
    return content.getvalue()
