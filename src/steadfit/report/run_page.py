"""The page of one run. Its scores are means over the seeds; its details show the seed that was best on validation."""

from typing import Any

import numpy as np

from steadfit import paths
from steadfit.bundle.manifest import Manifest
from steadfit.data.store import Store
from steadfit.errors import setting_line
from steadfit.report import charts, pictures
from steadfit.report.answers import Example, describe_answers, fitting, make_card
from steadfit.report.contents import RunResult, SeedDetails, Suspects
from steadfit.report.html import render
from steadfit.schema.inputs import Input
from steadfit.statistics.intervals import Interval, TestSetSummary

UNITS, FEATURES, COLUMNS = 32, 40, 20
SUSPECT_BYTES = 200_000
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
    rows, left_out = store.held_out("test")[0], _left_out(store, manifest)
    answers = describe_answers(
        classes, store.y[rows], best.predicted, best.log_probs, lambda index: _example(store, rows[index]), left_out
    )
    return render(
        "run.html",
        metric=manifest.measure,
        result=result,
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
        files=[paths.PREDICTIONS, paths.SUSPECTS, *[paths.IMPORTANCE] * bool(best.importance), paths.CURVES],
        answers=answers,
        suspects=_suspects(store, suspects, left_out),
        reliability=charts.reliability_plot(*best.reliability),
        abstention=best.abstention,
        abstention_plot=charts.abstention_plot(best.abstention["val"], best.abstention["test"]),
        two_classes=best.two_classes,
        precision_recall=best.two_classes and charts.precision_recall_plot(*best.two_classes.curve),
        importance=_importance(best.importance),
        weights=_weights(manifest.inputs[0], best.first_layer),
    )


def _left_out(store: Store, manifest: Manifest) -> set[str]:
    """The stored columns that the model does not read: identifiers, and those in the run's own `ignore`."""
    return set(store.cells.columns) - {column.name for column in manifest.columns}


def _example(store: Store, row: int) -> Example:
    name = store.examples["example"].iloc[row]
    if store.info.input.kind == "image":
        return Example(name, pixels=store.x[row])
    return Example(name, cells=list(zip(store.cells.columns, store.cells.iloc[row].tolist(), strict=True)))


def _suspects(store: Store, suspects: Suspects, left_out: set[str]) -> dict[str, Any]:
    all_cards = (
        make_card(
            _example(store, own["row"]),
            store.info.classes,
            own["label"],
            {own["predicted"]: own["confidence"], own["label"]: own["of_label"]},
            left_out,
        )
        for own in suspects.ranked.head(SUSPECTS[store.info.input.kind]).to_dict("records")
    )
    cards = fitting(SUSPECT_BYTES, all_cards)
    return {"found": suspects, "cards": cards, "line": setting_line("exclude", [card.name for card in cards])}


def _importance(importance: dict[str, Interval]) -> dict[str, Any] | None:
    if not (shown := list(importance.items())[:COLUMNS]):
        return None
    low, high = min(0, *(own.low for _, own in shown)), max(1e-9, *(own.high for _, own in shown))
    return {"rows": shown, "all": len(importance), "at": lambda value: f"{100 * (value - low) / (high - low):.2f}%"}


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
