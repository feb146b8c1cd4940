"""Looks closely at one seed's answers on the test set, for the run's page."""

import numpy as np

from steadfit.bundle.predictor import Predictor
from steadfit.data.store import Store
from steadfit.evaluate.abstention import abstention
from steadfit.evaluate.importance import column_importance
from steadfit.metrics import positive_against_rest
from steadfit.report.contents import SeedDetails, TwoClasses
from steadfit.schema.processed import SplitName
from steadfit.statistics.intervals import TestSet
from steadfit.statistics.scores import confidence_of, reliability

THRESHOLDS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9)


def seed_details(
    store: Store, by_split: dict[SplitName, np.ndarray], predicted: np.ndarray, predictor: Predictor
) -> SeedDetails:
    """`by_split` has the seed's log-probabilities, and `predicted` its classes for the test examples."""
    rows, classes = store.held_out("test")[0], np.arange(len(store.info.classes))
    labels, log_probs = store.y[rows], by_split["test"]
    has_both = len(classes) == len(np.unique(labels)) == 2
    return SeedDetails(
        predicted=predicted,
        log_probs=log_probs,
        reliability=reliability(labels == log_probs.argmax(1), confidence_of(log_probs)),
        abstention={split: abstention(store, split, own, predictor) for split, own in by_split.items()},
        two_classes=_two_classes(store, log_probs, predicted, predictor) if has_both else None,
        first_layer=predictor.folds[0].model.first_layer(),
        importance=column_importance(predictor, store),
    )


def _two_classes(store: Store, log_probs: np.ndarray, predicted: np.ndarray, predictor: Predictor) -> TwoClasses:
    from sklearn.metrics import precision_recall_curve  # slow to import, and only two classes need it

    whole, positive = TestSet.of(store, "accuracy"), store.info.positive
    members, log_odds = positive_against_rest(whole.labels, log_probs, positive)

    taken = {threshold: np.exp(log_probs[:, positive]) >= threshold for threshold in THRESHOLDS}
    weights = predictor.decision_weights
    return TwoClasses(
        positive=store.info.classes[positive],
        threshold=float(weights[1 - positive] / weights.sum()),
        rates=whole.recall_and_precision(predicted),
        others=[
            (at, own.mean(), own[members].mean(), members[own].mean() if own.any() else np.nan)
            for at, own in taken.items()
        ],
        curve=precision_recall_curve(members, log_odds)[:2],
    )
