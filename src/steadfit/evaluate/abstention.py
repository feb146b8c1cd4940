"""What `predict --min-confidence` would gain: the accuracy of the surer answers, against their share."""

import numpy as np

from steadfit.bundle.predictor import Predictor
from steadfit.data.store import Store
from steadfit.report.contents import Abstention
from steadfit.schema.processed import SplitName

LEVELS = (0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
SHARES = np.linspace(0.05, 1, 96)  # on the curve. The accuracy of fewer answers is mostly noise.


def abstention(store: Store, split: SplitName, logs: np.ndarray, predictor: Predictor) -> Abstention:
    """`logs` are one seed's. As in `predict`, the confidence is the probability of the answer."""
    rows, folds = store.held_out(split)
    predicted = (logs + np.array([fold.offsets for fold in predictor.folds])[folds]).argmax(1)
    confidence, correct = np.exp(logs[np.arange(len(rows)), predicted], dtype=float), predicted == store.y[rows]

    def at(level: float) -> tuple[float, float]:
        answered = confidence >= level
        return answered.mean(), correct[answered].mean() if answered.any() else np.nan

    return Abstention(
        levels={level: at(level) for level in LEVELS},
        curve=np.array([at(level) for level in np.quantile(confidence, 1 - SHARES, method="lower")]),
    )
