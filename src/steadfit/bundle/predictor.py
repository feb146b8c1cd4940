"""The model that leaves the pipeline: a run's best seed on validation."""

from pathlib import Path

import numpy as np
from scipy.special import softmax

from steadfit.bundle.manifest import read_manifest
from steadfit.bundle.trained import load_classifier, predict_logits


class Predictor:
    def __init__(self, folder: Path) -> None:
        self.manifest = read_manifest(folder)
        self.classifier = load_classifier(folder, self.manifest, self.manifest.best_seed)

    def probabilities(self, x: np.ndarray) -> np.ndarray:
        """(n, classes), for encoded images or rows."""
        return softmax(predict_logits(self.classifier, x).astype(np.float64), axis=1)
