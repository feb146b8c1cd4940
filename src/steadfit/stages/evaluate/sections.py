"""Works out what each section of a run's page shows. `report/templates/sections/` has a template of the same name.

Each function takes the best seed, and returns what its template needs, or None if the page has no such section.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from steadfit import paths
from steadfit.data.store import Store
from steadfit.inputs.interface import Preview
from steadfit.metrics import Predictions
from steadfit.metrics.classes import positive_against_rest, ranks
from steadfit.models.probe import TRAINING_ANSWERS
from steadfit.models.trained.predictor import Predictor
from steadfit.report.answers import Classes, Errors, Labels, describe_answers
from steadfit.report.cards import Card, CardMaker, label_suspect_cards, outlier_cards, suspect_cards
from steadfit.report.contents import Abstention, Held, Suspects, TwoClasses
from steadfit.report.files import write_answers, write_importance
from steadfit.report.subgroups import SubgroupReport
from steadfit.schema.processed import SplitName
from steadfit.stages.evaluate.reasons import Direction, column_importance, directions, worst_mistakes
from steadfit.stages.evaluate.suspects import find_label_suspects, find_outliers, find_suspects
from steadfit.statistics.intervals import Interval, recall_and_precision, share_inside
from steadfit.statistics.subgroups import score_subgroups
from steadfit.targets import Targets
from steadfit.tasks.classification.task import confidence_of, decision_weights, reliability

THRESHOLDS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9)  # in the table of other thresholds
PARTS, FEWEST_IN_PART = 5, 20  # intervals are also checked in each fifth of the predictions, given enough examples
MIN_CONFIDENCES = (0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)  # in the table of unsure answers
SHARES_ANSWERED = np.linspace(0.05, 1, 96)  # on its curve. The accuracy of fewer answers is mostly noise.


@dataclass(frozen=True)
class BestSeed:
    """The seed that was best on validation."""

    predictor: Predictor
    store: Store
    all_outputs: dict[SplitName, np.ndarray]  # of every seed: (seeds, examples, width)
    place: int  # among those seeds
    targets: Targets  # of the test examples
    predicted: np.ndarray  # for them
    folder: Path  # for the files that some sections write

    def outputs(self, split: SplitName = "test") -> np.ndarray:
        return self.all_outputs[split][self.place]

    @property
    def predictions(self) -> Predictions:
        return Predictions(self.targets.y, self.outputs(), self.predicted, self.store.info.positive)

    @cached_property
    def importance(self) -> dict[str, Interval]:
        return column_importance(self.predictor, self.store)

    def card_maker(self, rows: np.ndarray | None = None) -> CardMaker:
        """Its indices are into `rows`, or else into the store. A card shows the most important columns first."""
        places = {name: place for place, name in enumerate(self.importance)}

        def preview(index: int) -> Preview:
            example = self.store.preview(index if rows is None else rows[index])
            return example._replace(cells=sorted(example.cells, key=lambda cell: places.get(cell[0], len(places))))

        inputs = {column.name for column in self.predictor.manifest.columns}
        return CardMaker(preview, left_out=set(self.store.cells.columns) - inputs)


def _answers(seed: BestSeed) -> Classes | Errors | Labels:
    maker = seed.card_maker(seed.store.held_out("test")[0])
    return describe_answers(seed.predictor, seed.store.info.classes, seed.targets, seed.predictions, maker)


def _decision(seed: BestSeed) -> TwoClasses | None:
    info, labels, log_probs = seed.store.info, seed.targets.y, seed.outputs()
    if not len(info.classes) == len(np.unique(labels)) == 2:
        return None
    members, log_odds = positive_against_rest(labels, log_probs, info.positive)
    others = []
    for threshold in THRESHOLDS:
        taken = np.exp(log_probs[:, info.positive]) >= threshold
        precision = members[taken].mean() if taken.any() else np.nan
        others.append((threshold, taken.mean(), taken[members].mean(), precision))
    rank = ranks(log_odds)
    found = np.bincount(rank, members).cumsum()[::-1]  # at each threshold, from the lowest up
    answered = np.bincount(rank).cumsum()[::-1]
    weights = decision_weights(seed.predictor.decision)
    return TwoClasses(
        positive=info.classes[info.positive],
        threshold=float(weights[1 - info.positive] / weights.sum()),
        rates=recall_and_precision(seed.targets, seed.predicted, info.positive),
        others=others,
        curve=(np.r_[found / answered, 1], np.r_[found / found[0], 0]),
    )


def _intervals(seed: BestSeed) -> list[Held]:
    """Checks the intervals of all examples, and then those of each fifth, from the lowest predictions up."""
    outputs = seed.outputs()

    def held(rows: np.ndarray) -> Held:
        predicted, low, high = outputs[rows].T
        share = share_inside(seed.targets.take(rows), outputs[rows])
        return Held(predicted[0], predicted[-1], np.mean(high - low), share)

    order = np.argsort(outputs[:, 0], kind="stable")
    parts = np.array_split(order, PARTS) if len(order) >= PARTS * FEWEST_IN_PART else []
    return [held(rows) for rows in (order, *parts)]


def _subgroups(seed: BestSeed) -> SubgroupReport | None:
    """The file is always written, since DVC expects it. With no `subgroups`, it has only its header."""
    columns = seed.store.subgroups(seed.store.held_out("test")[0])
    task, metric = seed.predictor.task, seed.predictor.manifest.measure
    report = SubgroupReport(score_subgroups(columns, seed.predictions, seed.targets, task, metric))
    report.write(seed.folder / paths.SUBGROUPS)
    return report if columns else None


def _suspects(seed: BestSeed) -> tuple[Suspects, list[Card]]:
    suspects = find_suspects(seed.store, seed.all_outputs, seed.predictor.shared.get(TRAINING_ANSWERS))
    ranked = suspects.ranked
    labels, predicted = (seed.predictor.task.shown(ranked[name].to_numpy()) for name in ("label", "predicted"))
    _write_suspects(seed, suspects, labels, {"predicted": predicted, "confidence": ranked["confidence"]})
    return suspects, suspect_cards(seed.card_maker(), suspects.shown, seed.store.info.classes)


def _outliers(seed: BestSeed) -> tuple[Suspects, list[Card]]:
    suspects = find_outliers(seed.store, seed.all_outputs)
    ranked = suspects.ranked
    labels, predicted = (seed.predictor.task.shown(ranked[name].to_numpy()) for name in ("label", "predicted"))
    _write_suspects(seed, suspects, labels, {"predicted": predicted, "low": ranked["low"], "high": ranked["high"]})
    return suspects, outlier_cards(seed.card_maker(), suspects.shown)


def _label_suspects(seed: BestSeed) -> tuple[Suspects, dict[Any, tuple[int, list[Card]]]]:
    """Also returns how many labels may be missing and how many wrong, each with the first ones' cards."""
    suspects = find_label_suspects(seed.store, seed.all_outputs)
    ranked, names = suspects.ranked, seed.store.info.classes
    _write_suspects(seed, suspects, np.array(names, object)[ranked["label"]], dict(ranked[["problem", "probability"]]))
    return suspects, {
        problem: (len(doubted), label_suspect_cards(seed.card_maker(), doubted, names, seed.store.y))
        for problem, doubted in ranked.groupby("problem")
    }


def _write_suspects(seed: BestSeed, suspects: Suspects, labels: np.ndarray, answers: dict[str, Any]) -> None:
    known = {"example": seed.store.examples["example"].take(suspects.ranked["row"]), "label": labels}
    write_answers(seed.folder / paths.SUSPECTS, [(known, answers, pd.DataFrame())])


def _importance(seed: BestSeed) -> tuple[dict[str, Interval], list[Direction]] | None:
    write_importance(seed.folder / paths.IMPORTANCE, seed.importance)
    return (seed.importance, directions(seed.predictor, seed.store, seed.importance)) if seed.importance else None


def abstention(store: Store, split: SplitName, log_probs: np.ndarray, predictor: Predictor) -> Abstention:
    """`log_probs` are one seed's. As in `predict`, the confidence is the probability of the answer."""
    rows, folds = store.held_out(split)
    labels = store.y[rows]
    predicted = predictor.task.decide(log_probs, np.array([fold.decision for fold in predictor.folds])[folds])
    confidence = np.exp(log_probs[np.arange(len(rows)), predicted], dtype=float)
    correct = predicted == labels
    sizes = np.bincount(labels, minlength=log_probs.shape[1])
    watched = [store.info.positive] if len(sizes) == 2 and sizes.all() else np.flatnonzero(sizes)

    def at(min_confidence: float) -> tuple[float, float, float]:
        answered = confidence >= min_confidence
        found = np.bincount(labels[answered & correct], minlength=len(sizes))
        accuracy = correct[answered].mean() if answered.any() else np.nan
        return answered.mean(), accuracy, (found[watched] / sizes[watched]).min()

    return Abstention(
        levels={level: at(level) for level in MIN_CONFIDENCES},
        curve=np.array([at(level) for level in np.quantile(confidence, 1 - SHARES_ANSWERED, method="lower")]),
    )


# A task's `sections` names those of its page, in order.
SECTIONS: dict[str, Callable[[BestSeed], Any]] = {
    "classes": _answers,
    "errors": _answers,
    "labels": _answers,
    "decision": _decision,
    "intervals": _intervals,
    "reasons": lambda seed: worst_mistakes(seed.predictor, seed.store, seed.predictions) or None,
    "subgroups": _subgroups,
    "suspects": _suspects,
    "outliers": _outliers,
    "label_suspects": _label_suspects,
    "importance": _importance,
    "growth": lambda seed: seed.predictor.manifest.growth,
    "learning": lambda seed: seed.predictor.manifest.layers or None,
    "confidence": lambda seed: reliability(seed.targets.y == seed.outputs().argmax(1), confidence_of(seed.outputs())),
    "label_confidence": lambda seed: reliability(
        seed.targets.y.ravel(), seed.predictor.task.values(seed.outputs()).ravel()
    ),
    "abstention": lambda seed: {
        split: abstention(seed.store, split, seed.outputs(split), seed.predictor) for split in seed.all_outputs
    },
}
