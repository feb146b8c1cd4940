"""Works out what each section of a run's page shows. `report/templates/sections/` has a template of the same name.

A task lists the sections that it has. One that gives None is left out. One that gives something with an `advice`
has that sentence among the next steps at the top of the page.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from steadfit import paths
from steadfit.evaluate.abstention import abstention
from steadfit.evaluate.best_seed import BestSeed
from steadfit.evaluate.growth import growth_section
from steadfit.evaluate.numbers import find_outliers, intervals_held
from steadfit.evaluate.reasons import Direction, directions, worst_mistakes
from steadfit.evaluate.subgroups import subgroups_section
from steadfit.evaluate.suspects import find_label_suspects, find_suspects
from steadfit.metrics import Predictions
from steadfit.metrics.classes import ACCURACY, positive_against_rest, ranks
from steadfit.models.probe import TRAINING_ANSWERS
from steadfit.report.answers import Answers, describe_answers, suspect_cards
from steadfit.report.contents import Suspects, TwoClasses
from steadfit.report.errors import Errors, describe_errors, outlier_cards
from steadfit.report.files import write_answers, write_importance
from steadfit.report.labels import Labels, describe_labels, label_suspect_cards
from steadfit.statistics.intervals import Interval, TestSet, label_rates
from steadfit.tasks.classification.scores import confidence_of, reliability
from steadfit.tasks.classification.task import decision_weights

THRESHOLDS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9)


def _decision(seed: BestSeed) -> TwoClasses | None:
    info, labels, log_probs = seed.store.info, seed.store.y[seed.rows], seed.outputs()
    if not len(info.classes) == len(np.unique(labels)) == 2:
        return None
    members, log_odds = positive_against_rest(labels, log_probs, info.positive)
    found, answered = (np.bincount(ranks(log_odds), own).cumsum()[::-1] for own in (members, None))
    taken = {threshold: np.exp(log_probs[:, info.positive]) >= threshold for threshold in THRESHOLDS}
    weights = decision_weights(seed.predictor.decision)
    return TwoClasses(
        positive=info.classes[info.positive],
        threshold=float(weights[1 - info.positive] / weights.sum()),
        rates=TestSet.of(seed.store, ACCURACY).recall_and_precision(seed.predicted),
        others=[
            (at, own.mean(), own[members].mean(), members[own].mean() if own.any() else np.nan)
            for at, own in taken.items()
        ],
        curve=(np.r_[found / answered, 1], np.r_[found / found[0], 0]),
    )


def _importance(seed: BestSeed) -> tuple[dict[str, Interval], list[Direction]] | None:
    write_importance(seed.folder / paths.IMPORTANCE, seed.importance)
    return (seed.importance, directions(seed)) if seed.importance else None


def _classes(seed: BestSeed) -> Answers:
    store, rows = seed.store, seed.rows
    answers = store.y[rows], seed.predicted, seed.outputs()
    return describe_answers(store.info.classes, *answers, lambda index: seed.preview(rows[index]), seed.left_out)


def _suspects(seed: BestSeed) -> tuple[Suspects, list[Any]]:
    store, classes = seed.store, seed.store.info.classes
    suspects = find_suspects(store, seed.all_outputs, seed.predictor.shared.get(TRAINING_ANSWERS))
    _write_suspects(seed, suspects, ["confidence"])
    return suspects, suspect_cards(suspects.shown, seed.preview, classes, seed.left_out)


def _write_suspects(seed: BestSeed, suspects: Suspects, figures: list[str]) -> None:
    ranked, shown = suspects.ranked, seed.predictor.task.shown
    known = {"example": seed.store.examples["example"].take(ranked["row"]), "label": shown(ranked["label"].to_numpy())}
    answer = {"predicted": shown(ranked["predicted"].to_numpy()), **{name: ranked[name] for name in figures}}
    write_answers(seed.folder / paths.SUSPECTS, [(known, answer, pd.DataFrame())])


def _errors(seed: BestSeed) -> Errors:
    store, rows = seed.store, seed.rows
    return describe_errors(store.y[rows], seed.outputs(), lambda index: seed.preview(rows[index]), seed.left_out)


def _outliers(seed: BestSeed) -> tuple[Suspects, list[Any]]:
    suspects = find_outliers(seed.store, seed.all_outputs)
    _write_suspects(seed, suspects, ["low", "high"])
    return suspects, outlier_cards(suspects.shown, seed.preview, seed.left_out)


def _labels(seed: BestSeed) -> Labels:
    store, rows, predictor = seed.store, seed.rows, seed.predictor
    own, thresholds = (
        Predictions(store.y[rows], seed.outputs(), seed.predicted),
        predictor.task.values(predictor.decision),
    )
    rates = label_rates(own, store.groups(rows))
    return describe_labels(
        store.info.classes, own, thresholds, rates, lambda index: seed.preview(rows[index]), seed.left_out
    )


def _label_suspects(seed: BestSeed) -> tuple[Suspects, dict[Any, tuple[int, list[Any]]]]:
    store, labels = seed.store, seed.store.info.classes
    ranked = (suspects := find_label_suspects(store, seed.all_outputs)).ranked
    known = {
        "example": store.examples["example"].take(ranked["row"]),
        "label": np.array(labels, object)[ranked["label"]],
    }
    write_answers(seed.folder / paths.SUSPECTS, [(known, dict(ranked[["problem", "probability"]]), pd.DataFrame())])
    return suspects, {
        problem: (len(own), label_suspect_cards(own, seed.preview, labels, store.y, seed.left_out))
        for problem, own in ranked.groupby("problem")
    }


SECTIONS: dict[str, Callable[[BestSeed], Any]] = {
    "decision": _decision,
    "importance": _importance,
    "learning": lambda seed: seed.predictor.manifest.layers or None,
    "classes": _classes,
    "suspects": _suspects,
    "errors": _errors,
    "intervals": lambda seed: intervals_held(seed.store.y[seed.rows], seed.outputs(), seed.store.groups(seed.rows)),
    "outliers": _outliers,
    "confidence": lambda seed: reliability(
        seed.store.y[seed.rows] == seed.outputs().argmax(1), confidence_of(seed.outputs())
    ),
    "labels": _labels,
    "reasons": worst_mistakes,
    "subgroups": subgroups_section,
    "growth": growth_section,
    "label_suspects": _label_suspects,
    "label_confidence": lambda seed: reliability(
        seed.store.y[seed.rows].ravel(), seed.predictor.task.values(seed.outputs()).ravel()
    ),
    "abstention": lambda seed: {
        split: abstention(seed.store, split, seed.outputs(split), seed.predictor) for split in seed.all_outputs
    },
}
