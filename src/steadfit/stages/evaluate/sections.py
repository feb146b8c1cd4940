"""Works out what each section of a run's page shows. `report/templates/sections/` has a template of the same name.

Each function takes the best seed, and returns what its template needs, or None if the page has no such section.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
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
from steadfit.report.answers import FEWEST_IN_PART, PARTS, Classes, Errors, Labels, describe_answers
from steadfit.report.cards import Card, CardMaker, label_suspect_cards, outlier_cards, suspect_cards
from steadfit.report.contents import Abstention, Held, Suspects, TwoClasses
from steadfit.report.files import write_answers, write_importance
from steadfit.report.subgroups import SubgroupReport
from steadfit.schema.processed import SplitName
from steadfit.stages.evaluate.reasons import Direction, column_importance, directions, word_marker, worst_mistakes
from steadfit.stages.evaluate.suspects import find_label_suspects, find_outliers, find_suspects
from steadfit.statistics.intervals import Interval, recall_and_precision, share_inside
from steadfit.statistics.subgroups import score_subgroups
from steadfit.targets import Targets
from steadfit.tasks.classification.task import confidence_of, reliability
from steadfit.tasks.registry import stored_targets

THRESHOLDS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9)  # in the table of other thresholds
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
        return Predictions(
            self.targets.y, self.outputs(), self.predicted, self.store.info.positive, self.targets.weights
        )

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
        return CardMaker(preview, set(self.store.cells.columns) - inputs, key=self._key if rows is None else None)

    def _key(self, row: int) -> str:
        """Prefers an identifier that only this example has, since a row's number changes as rows are added."""
        identifiers = self.store.cells[self.store.info.identifiers]
        cells = identifiers.iloc[row].tolist() if self.store.info.identifiers else []
        unique = (cell for cell in cells if cell and (identifiers == cell).any(axis=1).sum() == 1)
        return next(unique, self.store.examples["example"].iloc[row])


def _answers(seed: BestSeed) -> Classes | Errors | Labels:
    maker = replace(seed.card_maker(seed.store.held_out("test")[0]), marker=word_marker(seed.predictor, seed.store))
    return describe_answers(seed.predictor, seed.store.info.classes, seed.targets, seed.predictions, maker)


def _decision(seed: BestSeed) -> TwoClasses | None:
    info, labels, log_probs = seed.store.info, seed.targets.y, seed.outputs()
    if not len(info.classes) == len(np.unique(labels)) == 2:
        return None
    members, log_odds = positive_against_rest(labels, log_probs, info.positive)
    counts, others = seed.targets.scaled_weights, []
    for threshold in THRESHOLDS:
        taken = np.exp(log_probs[:, info.positive]) >= threshold
        hits = counts[taken & members].sum()
        precision = hits / counts[taken].sum() if taken.any() else np.nan
        others.append((threshold, counts[taken].sum() / len(counts), hits / counts[members].sum(), precision))
    rank = ranks(log_odds)
    found = np.bincount(rank, counts * members).cumsum()[::-1]  # at each threshold, from the lowest up
    answered = np.bincount(rank, counts).cumsum()[::-1]
    return TwoClasses(
        positive=info.classes[info.positive],
        threshold=seed.predictor.task.threshold(seed.predictor.decision, info.positive) or 0,
        rates=recall_and_precision(seed.targets, seed.predicted, info.positive),
        others=others,
        curve=(np.r_[found / answered, 1], np.r_[found / found[0], 0]),
    )


def _intervals(seed: BestSeed) -> list[Held]:
    """Checks the intervals of all examples, and then those of each fifth, from the lowest predictions up."""
    outputs = seed.outputs()

    def held(rows: np.ndarray) -> Held:
        predicted, low, high = outputs[rows].T
        targets = seed.targets.take(rows)
        width = np.average(high - low, weights=targets.weights)
        return Held(predicted[0], predicted[-1], width, share_inside(targets, outputs[rows]))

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
    is_first = ~ranked["row"].duplicated()  # an example gets one card, since `relabel` has one entry for it
    ranked = ranked.assign(is_first=is_first)
    return suspects, {
        problem: (len(doubted), label_suspect_cards(seed.card_maker(), doubted.query("is_first"), names, seed.store.y))
        for problem, doubted in ranked.groupby("problem")
    }


def _write_suspects(seed: BestSeed, suspects: Suspects, labels: np.ndarray, answers: dict[str, Any]) -> None:
    """After the answers come whether the page counts the example, and then a table's identifiers and inputs."""
    store, ranked = seed.store, suspects.ranked
    known = {"example": store.examples["example"].take(ranked["row"]), "label": labels} | answers
    known["may_be_wrong"] = ranked.get("doubtful", np.ones(len(ranked), bool))
    names = dict.fromkeys([*store.info.identifiers, *store.cells.columns])
    cells = store.cells[[*names]].take(ranked["row"]) if names else pd.DataFrame()
    write_answers(seed.folder / paths.SUSPECTS, [(known, {}, cells)])


def _importance(seed: BestSeed) -> tuple[dict[str, Interval], list[Direction]] | None:
    write_importance(seed.folder / paths.IMPORTANCE, seed.importance)
    return (seed.importance, directions(seed.predictor, seed.store, seed.importance)) if seed.importance else None


def abstention(store: Store, split: SplitName, log_probs: np.ndarray, predictor: Predictor) -> Abstention:
    """`log_probs` are one seed's. As in `predict`, the confidence is the probability of the answer."""
    rows, folds = store.held_out(split)
    labels, counts = store.y[rows], stored_targets(store, rows).scaled_weights
    predicted = predictor.task.decide(log_probs, np.array([fold.decision for fold in predictor.folds])[folds])
    confidence = np.exp(log_probs[np.arange(len(rows)), predicted], dtype=float)
    correct = predicted == labels
    sizes = np.bincount(labels, counts, log_probs.shape[1])
    watched = [store.info.positive] if len(sizes) == 2 and sizes.all() else np.flatnonzero(sizes)

    def at(min_confidence: float) -> tuple[float, float, float]:
        answered = confidence >= min_confidence
        found = np.bincount(labels, counts * (answered & correct), len(sizes))
        accuracy = found.sum() / counts[answered].sum() if answered.any() else np.nan
        return counts[answered].sum() / len(counts), accuracy, (found[watched] / sizes[watched]).min()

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
    "confidence": lambda seed: reliability(
        seed.targets.y == seed.outputs().argmax(1), confidence_of(seed.outputs()), seed.targets.weights
    ),
    "label_confidence": lambda seed: reliability(
        seed.targets.y, seed.predictor.task.values(seed.outputs()), seed.targets.weights
    ),
    "abstention": lambda seed: {
        split: abstention(seed.store, split, seed.outputs(split), seed.predictor) for split in seed.all_outputs
    },
}
