"""The page of one run. Its scores are means over the seeds; its details show the seed that was best on validation."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from steadfit.bundle.manifest import Manifest
from steadfit.report import charts, pictures, results, scores
from steadfit.report.diagnosis import diagnose
from steadfit.report.html import render
from steadfit.report.scores import Answers
from steadfit.schema.processed import DatasetInfo
from steadfit.data.store import Store

MISTAKES, CORRECT_ANSWERS, BARS = 12, 6, 3
CLASSES_IN_FULL = 20  # beyond this the confusion matrix is a picture, and the weakest classes are listed first
CONFUSED_PAIRS, UNITS, FEATURES, CELLS = 10, 32, 40, 12


@dataclass(frozen=True)
class Showcase:
    """The seed that was best on validation, on the test split."""

    answers: Answers
    shown: np.ndarray  # from `pick_examples`
    probabilities: np.ndarray  # of those examples
    first_layer: np.ndarray | None  # (units, height, width, channels) or (units, features)


def pick_examples(answers: Answers) -> np.ndarray:
    """The most confident mistakes, then correct answers from the surest to the least sure."""
    order = np.argsort(-answers.confidence, kind="stable")
    wrong, right = order[~answers.correct[order]], order[answers.correct[order]]
    spread = np.linspace(0, len(right) - 1, min(CORRECT_ANSWERS, len(right))).round().astype(int)
    return np.concatenate([wrong[:MISTAKES], right[spread]])


def run_page(
    run: str,
    manifest: Manifest,
    store: Store,
    metrics: dict[str, Any],
    by_seed: dict[str, Any],
    predicted: np.ndarray,
    best: Showcase,
) -> str:
    info, answers = store.info(), best.answers
    sample = results.held_out_sample(store, info, manifest.metric)
    matrix = scores.confusion(answers.labels, answers.predicted, len(info.classes))
    return render(
        "run.html",
        run=run,
        manifest=manifest,
        info=info,
        scores=metrics,
        by_seed=by_seed,
        interval=sample.interval(sample.result(predicted)),
        groups=sample.group_count if info.grouped else None,
        majority=results.majority_baseline(info, sample),
        cautions=[finding for finding in store.audit().findings if finding.beside_scores],
        diagnosis=diagnose(manifest),
        curves={figure: charts.learning_curves(manifest, figure) for figure in ("loss", "accuracy")},
        wrong=int(np.sum(~answers.correct)),
        cards=_cards(store, info, best),
        confusion=_confusion(matrix, info.classes),
        by_class=_by_class(matrix, info.classes),
        in_full=CLASSES_IN_FULL,
        reliability=charts.reliability_plot(*scores.reliability(answers.correct, answers.confidence)),
        two_classes=_two_classes(info, answers),
        weights=_weights(info, best.first_layer),
    )


def _cards(store: Store, info: DatasetInfo, best: Showcase) -> list[dict[str, Any]]:
    names, x = store.examples("test")["example"], store.x("test")
    cells = store.cells("test").iloc[best.shown, :CELLS].fillna("") if info.input.kind == "table" else None
    cards = []
    for position, (index, probabilities) in enumerate(zip(best.shown, best.probabilities, strict=True)):
        label = best.answers.labels[index]
        likeliest = np.argsort(-probabilities, kind="stable")[:BARS].tolist()
        if label not in likeliest:
            likeliest[-1] = label
        cards.append(
            {
                "example": names.iloc[index],
                "label": info.classes[label],
                "correct": best.answers.correct[index],
                "picture": pictures.example_picture(x[index]) if cells is None else None,
                "cells": [] if cells is None else list(cells.iloc[position].items()),
                "bars": [(info.classes[option], probabilities[option], option == label) for option in likeliest],
            }
        )
    return cards


def _confusion(matrix: np.ndarray, classes: list[str]) -> dict[str, Any]:
    if len(classes) <= CLASSES_IN_FULL:
        return {"picture": None, "counts": matrix.tolist(), "shades": pictures.confusion_shades(matrix).tolist()}
    true, named = np.nonzero(matrix * ~np.eye(len(classes), dtype=bool))
    commonest = np.argsort(-matrix[true, named], kind="stable")[:CONFUSED_PAIRS]
    pairs = [(classes[true[i]], classes[named[i]], int(matrix[true[i], named[i]])) for i in commonest]
    return {"picture": pictures.confusion_picture(matrix), "pairs": pairs}


def _by_class(matrix: np.ndarray, classes: list[str]) -> list[tuple[str, float, float, float, int]]:
    precision, recall, f1 = scores.precision_recall_f1(matrix)
    order = np.arange(len(classes)) if len(classes) <= CLASSES_IN_FULL else np.argsort(f1, kind="stable")
    return [(classes[i], precision[i], recall[i], f1[i], int(matrix[i].sum())) for i in order]


def _two_classes(info: DatasetInfo, answers: Answers) -> dict[str, str] | None:
    """The precision-recall curve of the class that is rarer in training, which is usually the one being looked for."""
    if len(info.classes) != 2 or len(np.unique(answers.labels)) != 2:
        return None
    rarer = int(info.counts["train"][1] <= info.counts["train"][0])
    curve = scores.precision_recall_curve(answers.labels == rarer, answers.margin if rarer else -answers.margin)
    return {"positive": info.classes[rarer], "chart": charts.precision_recall_plot(*curve)}


def _weights(info: DatasetInfo, weights: np.ndarray | None) -> dict[str, Any] | None:
    if weights is None:
        return None
    shown = weights[:UNITS]
    about = {"units": len(weights), "shown": len(shown), "coloured": weights.ndim == 4 and weights.shape[3] == 3}
    if info.input.kind == "image":
        return about | {"pictures": [pictures.weight_picture(unit) for unit in shown]}
    strongest = np.sort(np.argsort(-np.linalg.norm(weights, axis=0), kind="stable")[:FEATURES])
    scaled = shown / (np.abs(shown).max() or 1)
    names = info.input.feature_names
    return about | {"pictures": None, "rows": [(names[i], scaled[:, i].tolist()) for i in strongest]}
