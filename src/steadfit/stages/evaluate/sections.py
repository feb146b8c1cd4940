"""Works out what each section of a run's page shows. `report/templates/sections/` has a template of the same name."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from steadfit import paths
from steadfit.data.store import Store
from steadfit.metrics import Metric, Predictions
from steadfit.metrics.classes import positive_against_rest, ranks
from steadfit.metrics.interface import significant
from steadfit.models.probe import TRAINING_ANSWERS
from steadfit.models.trained.predictor import Predictor
from steadfit.report.answers import Answers, Errors, describe_answers, describe_errors, outlier_cards, suspect_cards
from steadfit.report.charts import growth_chart
from steadfit.report.contents import Abstention, Held, Suspects, TwoClasses
from steadfit.report.files import write_answers, write_importance
from steadfit.report.labels import Labels, describe_labels, label_suspect_cards
from steadfit.report.subgroups import SubgroupReport
from steadfit.schema.model import Growth
from steadfit.schema.processed import SplitName
from steadfit.stages.evaluate.best_seed import BestSeed
from steadfit.stages.evaluate.reasons import Direction, directions, worst_mistakes
from steadfit.stages.evaluate.suspects import find_label_suspects, find_suspects
from steadfit.statistics.intervals import Interval, label_rates, recall_and_precision, share_inside
from steadfit.statistics.subgroups import score_subgroups
from steadfit.statistics.verdicts import NEGLIGIBLE, NEGLIGIBLE_SHARE
from steadfit.targets import Targets
from steadfit.tasks.classification.task import confidence_of, decision_weights, reliability
from steadfit.tasks.regression.task import ANSWER

LEVELS = (0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
SHARES = np.linspace(0.05, 1, 96)  # on the curve. The accuracy of fewer answers is mostly noise.

PARTS, FEWEST = 5, 20  # by predicted value; examples in each
FAR = 2  # interval widths outside, from which a target is doubted

THRESHOLDS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9)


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


class MoreData(NamedTuple):
    growth: Growth
    advice: str
    forecast: tuple[float, float, float]  # the score with twice as many examples, and the ends of its range
    chart: str


def growth_section(seed: BestSeed) -> MoreData | None:
    manifest = seed.predictor.manifest
    if not (growth := manifest.growth):
        return None
    metric, gains = manifest.measure, (growth.gain, growth.low, growth.high)
    likely, *ends = (growth.scores[-1] + metric.direction * gain for gain in gains)
    forecast = likely, min(ends), max(ends)
    return MoreData(growth, advice(metric, growth), forecast, growth_chart(growth, forecast, metric.percent))


def advice(metric: Metric, growth: Growth) -> str:
    def shown(gain: float) -> str:
        return f"{100 * gain:.1f}" if metric.percent else significant(gain, 2)

    error, points = abs(metric.best - growth.scores[-1]), " points" * metric.percent
    change = f"twice as many examples would probably {'raise' if metric.direction > 0 else 'lower'} its {metric.title}"
    negligible = min(NEGLIGIBLE * (error if metric.relative else 1), NEGLIGIBLE_SHARE * error)  # as in a verdict
    if growth.high <= negligible:
        return f"More data would hardly help this model: {change} by {shown(growth.high)}{points} at most."
    if growth.low < negligible / 10:
        return f"More data may or may not help this model: {change} by 0 to {shown(growth.high)}{points}."
    size = f"about {shown(growth.gain)}{points} ({shown(growth.low)} to {shown(growth.high)})"
    return f"More data should help this model: {change} by {size}."


def intervals_held(targets: Targets, outputs: np.ndarray) -> list[Held]:
    """Over all examples, and then for each fifth of them, from the lowest predictions up."""
    order = np.argsort(outputs[:, 0], kind="stable")

    def held(own: np.ndarray) -> Held:
        predicted, low, high = outputs[own].T
        return Held(predicted[0], predicted[-1], np.mean(high - low), share_inside(targets.take(own), outputs[own]))

    return [*map(held, [order, *(np.array_split(order, PARTS) if len(targets) >= PARTS * FEWEST else [])])]


def find_outliers(store: Store, outputs: dict[SplitName, np.ndarray]) -> Suspects:
    """The targets outside their interval, by the mean of the seeds. The first lies farthest out, in interval widths."""
    parts = [
        pd.DataFrame(outputs[split].mean(axis=0), columns=ANSWER).assign(row=store.held_out(split)[0])
        for split in ("test", "val")
    ]
    answers = pd.concat(parts).drop_duplicates("row")
    answers["label"] = label = store.y[answers["row"]]
    beyond = np.maximum(answers["low"] - label, label - answers["high"]) / (answers["high"] - answers["low"])
    ranked = answers.assign(beyond=-beyond, doubtful=beyond > FAR).query("beyond < 0").sort_values(["beyond", "row"])
    return Suspects(ranked, len(answers), int((store.folds >= 0).any(axis=0).sum()) - len(answers))


def subgroups_section(seed: BestSeed) -> SubgroupReport | None:
    """With no `subgroups`, the file has only its header."""
    store, rows, manifest = seed.store, seed.rows, seed.predictor.manifest
    own, columns = Predictions(store.y[rows], seed.outputs(), seed.predicted, manifest.positive), store.subgroups(rows)
    report = SubgroupReport(score_subgroups(columns, own, seed.targets, seed.predictor.task, manifest.measure))
    report.write(seed.folder / paths.SUBGROUPS)
    return report if columns else None


def _decision(seed: BestSeed) -> TwoClasses | None:
    info, labels, log_probs = seed.store.info, seed.targets.y, seed.outputs()
    if not len(info.classes) == len(np.unique(labels)) == 2:
        return None
    members, log_odds = positive_against_rest(labels, log_probs, info.positive)
    found, answered = (np.bincount(ranks(log_odds), own).cumsum()[::-1] for own in (members, None))
    taken = {threshold: np.exp(log_probs[:, info.positive]) >= threshold for threshold in THRESHOLDS}
    weights = decision_weights(seed.predictor.decision)
    return TwoClasses(
        positive=info.classes[info.positive],
        threshold=float(weights[1 - info.positive] / weights.sum()),
        rates=recall_and_precision(seed.targets, seed.predicted, info.positive),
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
    rates = label_rates(seed.targets, seed.predicted)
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
    "intervals": lambda seed: intervals_held(seed.targets, seed.outputs()),
    "outliers": _outliers,
    "confidence": lambda seed: reliability(seed.targets.y == seed.outputs().argmax(1), confidence_of(seed.outputs())),
    "labels": _labels,
    "reasons": worst_mistakes,
    "subgroups": subgroups_section,
    "growth": growth_section,
    "label_suspects": _label_suspects,
    "label_confidence": lambda seed: reliability(
        seed.targets.y.ravel(), seed.predictor.task.values(seed.outputs()).ravel()
    ),
    "abstention": lambda seed: {
        split: abstention(seed.store, split, seed.outputs(split), seed.predictor) for split in seed.all_outputs
    },
}
