"""Loads a saved model and runs it."""

from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from steadfit.bundle.manifest import Manifest, weights_file
from steadfit.errors import UserError
from steadfit.models.classifier import Classifier, build_classifier, inference_batch_size
from steadfit.own_code import own_code_hash


def load_classifier(folder: Path, manifest: Manifest, seed: int) -> Classifier:
    """One seed's model in float32 on the CPU, ready to predict."""
    settings = manifest.settings
    if "model" in settings.own_code and settings.own_code["model"] != own_code_hash(settings.model.target):
        raise UserError(
            f"The code of {settings.model.target} has changed since {folder} was trained, so its answers could differ. "
            "Undo the edit, or run `dvc repro` to train it again."
        )
    classifier = build_classifier(settings, manifest.input.shape, len(manifest.classes))
    try:
        classifier.load_state_dict(load_file(path := weights_file(folder, seed)))
    except (SafetensorError, RuntimeError):
        raise UserError(f"{path} is damaged, or another model's. Copy it again, or run `dvc repro`.") from None
    return classifier.eval()


@torch.inference_mode()
def predict_logits(classifier: Classifier, x: np.ndarray) -> np.ndarray:
    """Logits, float32 (n, classes), for stored or freshly encoded inputs."""
    size = inference_batch_size(x.shape[1:])
    batches = (torch.tensor(x[start : start + size]) for start in range(0, len(x), size))
    return torch.cat([classifier(batch) for batch in batches]).numpy()
