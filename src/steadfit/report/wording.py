"""Numbers and verdicts in plain words, the same on a page, in the summary and in the terminal."""

import math
from typing import get_args

from steadfit.bundle.manifest import Manifest
from steadfit.metrics import ClassMetric, Metric, direction
from steadfit.report.contents import Comparison, Pair, Suspects, TwoClasses
from steadfit.schema.model import Threshold
from steadfit.statistics.intervals import Interval, TestSetSummary
from steadfit.statistics.verdicts import Difference

METRIC_NAMES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "macro_f1": "macro F1",
    "roc_auc": "ROC AUC",
    "average_precision": "average precision",
    "log_loss": "log loss",
}
ENSEMBLE = "The ensemble averages the probabilities of a run's seeds, and is scored on the test examples."


def in_percent(metric: str) -> bool:
    return metric in get_args(ClassMetric)


def percent(share: float, digits: int = 2) -> str:
    return f"{100 * share:.{digits}f}%"


def show(metric: str, score: float) -> str:
    return percent(score) if in_percent(metric) else f"{score:.4f}"


def gap(metric: str, size: float, sign: str = "") -> str:
    """In percentage points, where the metric is in percent."""
    size = round(size, 4) + 0.0  # adding zero turns -0.0 into 0.0
    return f"{100 * size:{sign}.2f}" if in_percent(metric) else f"{size:{sign}.4f}"


def span(metric: str, interval: Interval) -> str:
    ends = (interval.low, interval.high)
    return " to ".join(f"{100 * end:.1f}" if in_percent(metric) else f"{end:.3f}" for end in ends)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "es" if noun.endswith("s") else "s")


def headline(comparison: Comparison) -> str:
    """The outcome for a dataset, in one sentence."""
    if not comparison.results:
        return "No run on this dataset has a score yet."
    leader = comparison.results[0]
    if not comparison.against_leader:
        metric = comparison.metric
        return f"{leader.run} scores {show(metric, leader.test.value)} {METRIC_NAMES[metric]} on the test examples."
    by_verdict: dict[str, list[str]] = {"worse": [], "better": [], "unclear": []}
    for pair in comparison.against_leader:
        by_verdict[pair.difference.verdict].append(pair.run.run)
    worse, better, unclear = (_names(runs) for runs in by_verdict.values())
    if better:
        return f"{leader.run} leads on validation, but {better} did better on the test examples."
    if not worse:
        return f"{leader.run} leads on validation, but the test cannot tell it from {unclear}."
    if not unclear:
        return f"{leader.run} leads on validation, and the test confirms that it beats {worse}."
    return f"{leader.run} leads on validation and beats {worse}, but the test cannot tell it from {unclear}."


def verdict(metric: Metric, pair: Pair) -> str:
    """The outcome for a pair of runs."""
    difference, run, other = pair.difference, pair.run.run, pair.other.run
    unit = " points" if in_percent(metric) else ""
    worst, best = sorted(direction(metric) * end for end in (difference.low, difference.high))
    if difference.verdict == "unclear":
        sentence = (
            f"It is unclear whether {run} differs from {other}: "
            f"it could be anywhere from {gap(metric, -worst)}{unit} worse to {gap(metric, best)} better"
        )
    else:
        least, most = sorted((abs(worst), abs(best)))
        sentence = (
            f"{run} is {difference.verdict} than {other} by {gap(metric, abs(difference.value))}{unit} "
            f"(95% interval: {gap(metric, least)} to {gap(metric, most)})"
        )
    if lone := [result.run for result in (pair.run, pair.other) if len(result.seed_scores) == 1]:
        sentence += f"; with one seed, seed variation was not measured for {' or '.join(lone)}"
    return f"{sentence}. {advice(difference)}" if difference.verdict == "unclear" else f"{sentence}."


def advice(difference: Difference) -> str:
    """What would settle an unclear verdict."""
    if difference.negligible:
        return "The gap that was seen is too small to matter."
    if difference.advice is None:
        return "Only far more test data could settle it."
    seeds, examples = difference.advice
    needs = [
        f"{count(seeds, 'more seed')} for each run" if seeds else "",
        count(examples, "test example") if examples else "",
    ]
    return f"About {' and '.join(filter(None, needs))} would settle a gap of this size."


def conditions(manifest: Manifest) -> list[str]:
    """What a reader has to know beside a run's score."""
    thresholds = _thresholds(manifest)
    applies = {
        "one seed: seed variation was not measured": len(manifest.seeds) == 1,
        "test-time mirroring": manifest.model.mirror,
        "class weights": manifest.class_weighted,
        f"threshold for {_goal(manifest)}": bool(thresholds),
        "validation cannot support its threshold": not all(own.supported for own in thresholds),
    }
    return [words for words, holds in applies.items() if holds]


def epochs_trained(manifest: Manifest) -> float:
    """By the fit that went furthest."""
    return round(max(fit.history[-1].epoch for fit in manifest.fits), 2)


def changed_epochs(manifest: Manifest) -> str | None:
    """Why the run trained for another number of epochs than its `epochs`, if not because it stopped early."""
    settings, trained = manifest.settings, epochs_trained(manifest)
    if not (asked := settings.get("epochs")):
        return None
    if trained > asked and (fewest := settings.get("min_steps")):
        return f"`min_steps: {fewest}` raised the epochs from {asked} to {trained:g}, since an epoch has few steps."
    ran_out = all(fit.stopped_by == "budget" for fit in manifest.fits)
    if trained < asked and ran_out and (most := settings.get("max_steps")):
        return f"`max_steps: {most}` lowered the epochs from {asked} to {trained:g}, since an epoch has many steps."
    return None


def decision(manifest: Manifest, found: TwoClasses) -> str:
    """When the best seed answers the positive class, and how that does on the test examples."""
    reason = f", chosen for {_goal(manifest)}" if (thresholds := _thresholds(manifest)) else ""
    figures = [
        f"{name} is {percent(own.value, 1)} ({span('accuracy', own)})" if own else "it never gives that answer"
        for name, own in (("recall", found.recall), ("precision", found.precision))
    ]
    digits = 1 - math.floor(math.log10(100 * max(min(found.threshold, 1 - found.threshold), 1e-9)))
    text = (
        f"The answer is “{found.positive}” from a probability of {percent(found.threshold, max(digits, 1))}{reason}. "
        f"On the test examples, {' and '.join(figures)}."
    )
    if len(thresholds) > 1:
        text += " Each fold was tested with a threshold of its own, and the saved model uses their mean."
    if unsupported := [own.positives for own in thresholds if not own.supported]:
        text += (
            f" Validation, with {count(min(unsupported), 'positive')}, cannot support {_goal(manifest)}. "
            "The nearest threshold was taken. Ask for less, or add examples of that class."
        )
    return text


def coverage(suspects: Suspects) -> str:
    """Which examples were checked for wrong labels."""
    if not suspects.uncovered:
        return f"All {count(suspects.covered, 'example')} were checked, each by a model that never trained on it."
    return (
        f"The {suspects.covered:,} validation and test examples were checked, and the "
        f"{count(suspects.uncovered, 'training example')} could not be: the model has learnt their labels. "
        "Cross-validation checks them all, and so does `recipe: probe` for images."
    )


def blend(manifest: Manifest) -> dict[str, float]:
    """The best seed's weights, as means over its folds. Empty for a model that is no blend."""
    fits = manifest.fits_of(manifest.best_seed)
    return {kind: sum(fit.blend_weights[kind] for fit in fits) / len(fits) for kind in fits[0].blend_weights}


def _thresholds(manifest: Manifest) -> list[Threshold]:
    return [fit.threshold for fit in manifest.fits_of(manifest.best_seed) if fit.threshold]


def _goal(manifest: Manifest) -> str:
    return "".join(f"{goal} {value:g}" for goal, value in (manifest.settings.get("threshold") or {}).items())


def tested_on(test_set: TestSetSummary) -> str:
    """What the test scores rest on."""
    groups = f" in {count(test_set.groups, 'group')}" if test_set.groups else ""
    if test_set.folds == 1:
        return count(test_set.examples, "test example") + groups
    return f"{count(test_set.examples, 'example')}{groups}, by {test_set.folds}-fold cross-validation"


def basis(comparison: Comparison) -> str:
    lower = " (lower is better)" if direction(comparison.metric) < 0 else ""
    return f"{METRIC_NAMES[comparison.metric]}{lower} on {tested_on(comparison.test_set)}"


def majority(metric: Metric, test_set: TestSetSummary, quoted: str) -> str:
    """The score that needs no model. `quoted` is the commonest class, as the page or file quotes it."""
    how = f"Always answering {quoted}" if in_percent(metric) else "Knowing only the classes' shares"
    return f"{how} scores {show(metric, test_set.majority[1])}"


def _names(runs: list[str]) -> str:
    return " and ".join(runs) if len(runs) <= 2 else f"{len(runs)} other runs"
