"""What `predict --min-confidence` would gain in accuracy and lose in recall, against the share answered."""

import numpy as np

from steadfit.bundle.predictor import Predictor
from steadfit.data.store import Store
from steadfit.report.contents import Abstention
from steadfit.schema.processed import SplitName

LEVELS = (0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
SHARES = np.linspace(0.05, 1, 96)  # on the curve. The accuracy of fewer answers is mostly noise.


def abstention(store: Store, split: SplitName, log_probs: np.ndarray, predictor: Predictor) -> Abstention:
    """`log_probs` are one seed's. As in `predict`, the confidence is the probability of the answer."""
    rows, folds = store.held_out(split)
    predicted = predictor.task.decide(log_probs, np.array([fold.decision for fold in predictor.folds])[folds])
    confidence, correct = np.exp(log_probs[np.arange(len(rows)), predicted], dtype=float), predicted == store.y[rows]

    examples = np.bincount(labels := store.y[rows], minlength=log_probs.shape[1])
    watched = [store.info.positive] if len(examples) == 2 and examples.all() else np.flatnonzero(examples)

    def at(level: float) -> tuple[float, float, float]:
        answered = confidence >= level
        found = np.bincount(labels[answered & correct], minlength=len(examples))
        accuracy = correct[answered].mean() if answered.any() else np.nan
        return answered.mean(), accuracy, (found[watched] / examples[watched]).min()

    return Abstention(
        levels={level: at(level) for level in LEVELS},
        curve=np.array([at(level) for level in np.quantile(confidence, 1 - SHARES, method="lower")]),
    )
