"""Looks closely at one seed's answers on the test set, for the run's page."""

import warnings

import numpy as np
from sklearn import metrics

from steadfit.data.store import Store
from steadfit.evaluate.scores import Predictions, reliability
from steadfit.report.contents import Example, SeedDetails

MISTAKES, CORRECT_ANSWERS = 12, 6


def seed_details(store: Store, log_probabilities: np.ndarray, first_layer: np.ndarray | None) -> SeedDetails:
    rows, classes = store.held_out("test")[0], np.arange(len(store.info.classes))
    predictions = Predictions.of(labels := store.y[rows], log_probabilities)
    with warnings.catch_warnings(action="ignore"):  # with many classes, scikit-learn suspects a regression task
        confusion = metrics.confusion_matrix(labels, predictions.predicted, labels=classes)
        by_class = metrics.precision_recall_fscore_support(
            labels, predictions.predicted, labels=classes, zero_division=np.nan
        )
    curve = None
    if len(classes) == len(np.unique(labels)) == 2:
        positive = int(store.info.counts["train"][1] <= store.info.counts["train"][0])  # the rarer class
        evidence = predictions.log_odds if positive else -predictions.log_odds
        precision, recall, _ = metrics.precision_recall_curve(labels == positive, evidence)
        curve = positive, precision, recall
    return SeedDetails(
        examples=[Example(rows[i], labels[i], np.exp(log_probabilities[i])) for i in pick_examples(predictions)],
        confusion=confusion,
        by_class=np.transpose(by_class[:3]),
        reliability=reliability(predictions.correct, predictions.confidence),
        precision_recall=curve,
        first_layer=first_layer,
    )


def pick_examples(predictions: Predictions) -> np.ndarray:
    """The most confident mistakes, then correct answers from the surest to the least sure."""
    order = np.argsort(-predictions.confidence, kind="stable")
    wrong, right = order[~predictions.correct[order]], order[predictions.correct[order]]
    spread = np.linspace(0, len(right) - 1, min(CORRECT_ANSWERS, len(right))).round().astype(int)
    return np.concatenate([wrong[:MISTAKES], right[spread]])
