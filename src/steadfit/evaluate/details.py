"""Looks closely at one seed's answers on the test set, for the run's page."""

import warnings

import numpy as np
from sklearn import metrics

from steadfit.data.store import Store
from steadfit.evaluate.scores import confidence_of, reliability
from steadfit.metrics import one_against_rest
from steadfit.report.contents import Example, SeedDetails

MISTAKES, CORRECT_ANSWERS = 12, 6


def seed_details(store: Store, logs: np.ndarray, predicted: np.ndarray, first_layer: np.ndarray | None) -> SeedDetails:
    rows, classes = store.held_out("test")[0], np.arange(len(store.info.classes))
    labels = store.y[rows]
    confidence = np.exp(logs[np.arange(len(rows)), predicted])
    with warnings.catch_warnings(action="ignore"):  # with many classes, scikit-learn suspects a regression task
        confusion = metrics.confusion_matrix(labels, predicted, labels=classes)
        by_class = metrics.precision_recall_fscore_support(labels, predicted, labels=classes, zero_division=np.nan)
    curve = None
    if len(classes) == len(np.unique(labels)) == 2:
        precision, recall, _ = metrics.precision_recall_curve(*one_against_rest(labels, logs, store.info.positive)[0])
        curve = store.info.positive, precision, recall
    return SeedDetails(
        examples=[
            Example(rows[i], labels[i], predicted[i], np.exp(logs[i]))
            for i in pick_examples(labels == predicted, confidence)
        ],
        confusion=confusion,
        by_class=np.transpose(by_class[:3]),
        reliability=reliability(labels == logs.argmax(1), confidence_of(logs)),
        precision_recall=curve,
        first_layer=first_layer,
    )


def pick_examples(correct: np.ndarray, confidence: np.ndarray) -> np.ndarray:
    """The most confident mistakes, then correct answers from the surest to the least sure."""
    order = np.argsort(-confidence, kind="stable")
    wrong, right = order[~correct[order]], order[correct[order]]
    spread = np.linspace(0, len(right) - 1, min(CORRECT_ANSWERS, len(right))).round().astype(int)
    return np.concatenate([wrong[:MISTAKES], right[spread]])
