"""The page of one run. Its scores are means over the seeds; its details show the seed that was best on validation."""

from typing import Any

import numpy as np

from steadfit.data.store import Store
from steadfit.errors import setting_line
from steadfit.report import charts, pictures
from steadfit.report.contents import Example, RunResult, SeedDetails, Suspects
from steadfit.report.html import render
from steadfit.schema.inputs import Input
from steadfit.statistics.intervals import Interval, TestSetSummary

CLASSES_IN_FULL = 20  # beyond this the confusion matrix is a picture, and the weakest classes are listed first
BARS, CONFUSED_PAIRS, UNITS, FEATURES, CELLS, COLUMNS = 3, 10, 32, 40, 12, 20
SUSPECTS = {"image": 24, "table": 12}


def run_page(
    result: RunResult,
    by_seed: dict[str, Any],
    test_set: TestSetSummary,
    best: SeedDetails,
    suspects: Suspects,
    diagnosis: str | None,
    store: Store,
) -> str:
    manifest, classes = result.manifest, result.manifest.classes
    order = (
        np.arange(len(classes)) if len(classes) <= CLASSES_IN_FULL else np.argsort(best.by_class[:, 2], kind="stable")
    )
    return render(
        "run.html",
        metric=manifest.metric,
        run=result.run,
        manifest=manifest,
        info=store.info,
        scores=result.metrics,
        by_seed=by_seed,
        interval=result.test,
        test_set=test_set,
        cautions=[finding for finding in store.audit.findings if finding.beside_scores],
        diagnosis=diagnosis,
        curves={figure: charts.learning_curves(manifest, figure) for figure in ("loss", "accuracy") if manifest.layers},
        wrong=int(best.confusion.sum() - best.confusion.trace()),
        cards=[_answer_card(store, example) for example in best.examples],
        suspects=_suspects(store, suspects),
        confusion=_confusion(best.confusion, classes),
        by_class=[(classes[i], *best.by_class[i], int(best.confusion[i].sum())) for i in order],
        in_full=CLASSES_IN_FULL,
        reliability=charts.reliability_plot(*best.reliability),
        abstention=best.abstention,
        abstention_plot=charts.abstention_plot(best.abstention["val"], best.abstention["test"]),
        two_classes=best.two_classes,
        precision_recall=best.two_classes and charts.precision_recall_plot(*best.two_classes.curve),
        importance=_importance(best.importance),
        weights=_weights(manifest.inputs[0], best.first_layer),
    )


def _answer_card(store: Store, example: Example) -> dict[str, Any]:
    row, label, predicted, probabilities = example
    likeliest = np.argsort(-probabilities, kind="stable")[:BARS].tolist()
    if label not in likeliest:
        likeliest[-1] = label
    return _card(store, row, label, {option: probabilities[option] for option in likeliest}) | {
        "correct": predicted == label
    }


def _suspects(store: Store, suspects: Suspects) -> dict[str, Any]:
    cards = [
        _card(store, own["row"], own["label"], {own["predicted"]: own["confidence"], own["label"]: own["of_label"]})
        for own in suspects.ranked.head(SUSPECTS[store.info.input.kind]).to_dict("records")
    ]
    return {"found": suspects, "cards": cards, "line": setting_line("exclude", [card["example"] for card in cards])}


def _card(store: Store, row: int, label: int, bars: dict[int, float]) -> dict[str, Any]:
    """`bars` has the probabilities to show, by class."""
    classes, is_image = store.info.classes, store.info.input.kind == "image"
    return {
        "example": store.examples["example"].iloc[row],
        "label": classes[label],
        "picture": pictures.example_picture(store.x[row]) if is_image else None,
        "cells": [] if is_image else list(store.cells.iloc[row, :CELLS].items()),
        "bars": [(classes[option], probability, option == label) for option, probability in bars.items()],
    }


def _importance(importance: dict[str, Interval]) -> dict[str, Any] | None:
    if not (shown := list(importance.items())[:COLUMNS]):
        return None
    low, high = min(0, *(own.low for _, own in shown)), max(1e-9, *(own.high for _, own in shown))
    return {"rows": shown, "all": len(importance), "at": lambda value: f"{100 * (value - low) / (high - low):.2f}%"}


def _confusion(matrix: np.ndarray, classes: list[str]) -> dict[str, Any]:
    if len(classes) <= CLASSES_IN_FULL:
        return {"picture": None, "counts": matrix.tolist(), "shades": pictures.confusion_shades(matrix).tolist()}
    true, named = np.nonzero(matrix * ~np.eye(len(classes), dtype=bool))
    commonest = np.argsort(-matrix[true, named], kind="stable")[:CONFUSED_PAIRS]
    pairs = [(classes[true[i]], classes[named[i]], int(matrix[true[i], named[i]])) for i in commonest]
    return {"picture": pictures.confusion_picture(matrix), "pairs": pairs}


def _weights(spec: Input, weights: np.ndarray | None) -> dict[str, Any] | None:
    if weights is None:
        return None
    shown = weights[:UNITS]
    about = {"units": len(weights), "shown": len(shown), "coloured": weights.ndim == 4 and weights.shape[3] == 3}
    if spec.kind == "image":
        return about | {"pictures": [pictures.weight_picture(unit) for unit in shown]}
    strongest = np.sort(np.argsort(-np.linalg.norm(weights, axis=0), kind="stable")[:FEATURES])
    scaled = shown / (np.abs(shown).max() or 1)
    names = spec.feature_names
    return about | {"pictures": None, "rows": [(names[i], scaled[:, i].tolist()) for i in strongest]}
