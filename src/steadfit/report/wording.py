"""Numbers and verdicts in plain words, the same on a page, in the summary and in the terminal."""

import math

from steadfit.metrics import Metric
from steadfit.metrics.classes import ACCURACY
from steadfit.metrics.goals import goal_of
from steadfit.metrics.interface import significant
from steadfit.metrics.numbers import MAE, RMSE
from steadfit.models.trained.manifest import Manifest
from steadfit.report.contents import Comparison, Held, Pair, RunResult, Suspects, TwoClasses
from steadfit.report.curves import epochs_trained, longer, still_improving
from steadfit.schema.model import Threshold
from steadfit.statistics.intervals import Interval, TestSetSummary, failures_allowed
from steadfit.statistics.verdicts import Difference
from steadfit.tasks.registry import task_of

USEFUL_RANKING = 0.7  # ROC AUC
UNEVEN = 2 / 3  # the share of the commonest class
ENSEMBLE = "The ensemble averages the answers of a run's seeds, and is scored on the test examples."


def percent(share: float, digits: int = 2) -> str:
    return f"{100 * share:.{digits}f}%"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "es" if noun.endswith("s") else "s")


def headline(comparison: Comparison) -> str:
    """The outcome for a dataset."""
    if not comparison.results:
        return "No run on this dataset has a score yet."
    leader, metric = comparison.results[0], comparison.metric
    if all(result.at_chance for result in comparison.results):
        who = "No run is" if comparison.against_leader else f"{leader.run} is no"
        return f"{who} better than chance, as far as the test can tell. {_way_out(comparison)}"
    text = _standing(comparison)
    if leader.at_chance:
        text += f" {_at_chance(leader)}"
    if (goal := goal_of(metric.name)) and not leader.manifest.goal:
        recall, precision = (percent(own, 0) for own in leader.recall_and_precision.values())
        text += (
            f" Give {leader.run} `threshold: {{{goal.kind}: {goal.value:g}}}` before you use it: "
            f"as it stands, its recall is {recall} and its precision {precision}."
        )
    return text


def _standing(comparison: Comparison) -> str:
    leader, metric = comparison.results[0], comparison.metric
    if not comparison.against_leader:
        return f"{leader.run} scores {metric.show(leader.test.value)} {metric.title} on the test examples."
    by_verdict: dict[str, list[str]] = {"worse": [], "better": [], "unclear": []}
    for pair in comparison.against_leader:
        if not (_differs_in_threshold_only(pair) or _differs_in_coverage_only(pair)):
            by_verdict[pair.difference.verdict].append(pair.run.run)
    worse, better, unclear = (_names(runs) for runs in by_verdict.values())
    if better:
        return f"{leader.run} leads on validation, but {better} did better on the test examples."
    if not (worse or unclear or task_of(comparison.info).gives_probabilities):
        return "The runs are one model with different intervals. Choose by the coverage that you need."
    if not (worse or unclear):
        return "The runs are one model with different thresholds. Choose by the recall and precision that you need."
    if not worse:
        return f"{leader.run} leads on validation, but the test cannot tell it from {unclear}."
    if not unclear:
        return f"{leader.run} leads on validation, and the test confirms that it beats {worse}."
    return f"{leader.run} leads on validation and beats {worse}, but the test cannot tell it from {unclear}."


def unseen_failures(metric: Metric, test_set: TestSetSummary) -> str:
    """Why a band is lopsided, if it is."""
    if not (metric.with_failures and failures_allowed(test_set.examples)):
        return ""
    return "So few examples may lack a rare large error, and the bands allow for that. MAE is a steadier metric."


def verdict(metric: Metric, pair: Pair) -> str:
    """The outcome for a pair of runs. `metric` is that of the table beside it."""
    difference, run, other = pair.difference, pair.run.run, pair.other.run
    if _differs_in_threshold_only(pair):
        return f"{run} and {other} give the same probabilities, so neither is better. {advice(pair)}"
    if _differs_in_coverage_only(pair):
        return f"{run} and {other} predict the same numbers, so neither is better. {advice(pair)}"
    has_goal = pair.run.manifest.goal or pair.other.manifest.goal
    by, metric = f" in {pair.metric.title}" if has_goal or pair.metric != metric else "", pair.metric
    sentence = gap_sentence(metric, pair.run.manifest, difference, run, other + by)
    if lone := [result.run for result in (pair.run, pair.other) if len(result.seed_scores) == 1]:
        sentence += f"; with one seed, seed variation was not measured for {' or '.join(lone)}"
    return f"{sentence}. {advice(pair)}".rstrip()


def gap_sentence(metric: Metric, manifest: Manifest, difference: Difference, run: str, other: str) -> str:
    unit = gap_unit(metric, manifest)
    worst, best = sorted(metric.direction * end for end in (difference.low, difference.high))
    if difference.verdict == "unclear":
        return (
            f"It is unclear whether {run} differs from {other}: "
            f"it could be anywhere from {metric.gap(-worst)}{unit} worse to {metric.gap(best)} better"
        )
    least, most = sorted((abs(worst), abs(best)))
    return (
        f"{run} is {difference.verdict} than {other} by {metric.gap(abs(difference.value))}{unit} "
        f"(95% interval: {metric.gap(least)} to {metric.gap(most)})"
    )


def gap_unit(metric: Metric, manifest: Manifest) -> str:
    """What follows a difference in a sentence."""
    if metric.percent:
        return " points"
    own = manifest.target_format if metric in (RMSE, MAE) else None
    return "" if own is None or own.unit == "%" else " days" if own.duration else own.unit and f" {own.unit}"


def advice(pair: Pair) -> str:
    """What to make of a verdict, or to do about it. A clear one between two finished runs needs none."""
    if _differs_in_threshold_only(pair):
        return "Only their thresholds differ, which trade precision for recall."
    if _differs_in_coverage_only(pair):
        return "Only their intervals differ, which trade width for coverage."
    if pair.run.at_chance and pair.other.at_chance:
        return "Neither is better than chance."
    sentences = [_at_chance(result) for result in (pair.run, pair.other) if result.at_chance]
    is_unclear = pair.difference.verdict == "unclear"
    behind = [pair.run, pair.other] if is_unclear else [pair.run if pair.difference.verdict == "worse" else pair.other]
    sentences += [
        f"{result.run} was still improving when its budget ended, so try it with {longer(result.manifest)} first."
        for result in behind
        if still_improving(result.manifest)
    ]
    return " ".join([*sentences, _settling(pair)] if is_unclear else sentences)


def _settling(pair: Pair) -> str:
    difference = pair.difference
    if difference.negligible:
        return "Any gap in that range is too small to matter, so take the simpler or faster run."
    if difference.advice is None:
        return (
            "This dataset is too small to settle it, even with more seeds. "
            "Take the simpler or faster run, unless a gap in that range would matter to you."
        )
    seeds, folds = difference.advice
    needs = [
        "testing every example, with `split: {folds: 5}` on the dataset," if folds else "",
        f"about {count(seeds, 'more seed')} for each run" if seeds else "",
    ]
    return f"{' and '.join(filter(None, needs)).capitalize()} would settle a gap of the size that was seen."


def _differs_in_threshold_only(pair: Pair) -> bool:
    return pair.same_probabilities and pair.run.manifest.goal != pair.other.manifest.goal


def _differs_in_coverage_only(pair: Pair) -> bool:
    return pair.same_probabilities and "coverage" in (key for key, _, _ in pair.changes)


def _way_out(comparison: Comparison) -> str:
    """Where a class is rare, always naming the other is hard to beat, even for a model that ranks well."""
    is_uneven = comparison.metric is ACCURACY and comparison.test_set.floor >= UNEVEN
    if is_uneven and any(result.metrics["val"].get("roc_auc", 0) >= USEFUL_RANKING for result in comparison.results):
        return "The probabilities do tell the classes apart, so set `metric: balanced_accuracy` or a `threshold`."
    if any(finding.kind == "far_off_targets" for finding in comparison.findings):
        return "Far-off targets carry these scores, so first correct them or leave them out."
    return "Try other inputs, more examples or a longer training."


def _at_chance(result: RunResult) -> str:
    return f"{result.run} is no better than chance, as far as the test can tell."


def conditions(result: RunResult) -> list[str]:
    """What a reader has to know beside a run's score."""
    manifest, thresholds = result.manifest, _thresholds(result.manifest)
    applies = {
        "no better than chance": result.at_chance,
        "still improving": still_improving(manifest),
        "one seed: seed variation was not measured": len(manifest.seeds) == 1,
        "test-time mirroring": manifest.model.mirror,
        "class weights": manifest.class_weighted,
        f"threshold for {_goal(manifest)}": bool(thresholds),
        "validation cannot support its threshold": not all(own.supported for own in thresholds),
    }
    return [words for words, holds in applies.items() if holds]


def rates(comparison: Comparison, quoted: str) -> str:
    """What the columns of recall and precision are, and how goals are compared. `quoted` is the positive class."""
    text = f"Recall and precision are those of {quoted} on the test examples, at each run's own threshold."
    if not any(result.manifest.goal for result in comparison.results):
        return text
    return f"{text} The scores do not depend on those thresholds: they judge every run by its probabilities."


def missed_goal(manifest: Manifest, found: dict[str, Interval]) -> str:
    """A sentence if the recall or precision falls clearly short of the goal."""
    if (goal := manifest.goal) and goal.kind in found and found[goal.kind].high < goal.value:
        return f"The {goal.kind} of {percent(found[goal.kind].value, 1)} falls short of the goal of {goal.value:.0%}."
    return ""


def changed_epochs(manifest: Manifest) -> str | None:
    """Why the run trained for another number of epochs than its `epochs`, if not because it stopped early."""
    settings, trained = manifest.settings, epochs_trained(manifest)
    if not (asked := settings.get("epochs")) or manifest.model.kind == "logistic":  # as the blend of one text is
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
        f"{name} is {percent(own.value, 1)} ({ACCURACY.span(own)})" if own else "it never gives that answer"
        for name, own in ((name, found.rates.get(name)) for name in ("recall", "precision"))
    ]
    digits = 1 - math.floor(math.log10(100 * max(min(found.threshold, 1 - found.threshold), 1e-9)))
    text = (
        f"The answer is “{found.positive}” from a probability of {percent(found.threshold, max(digits, 1))}{reason}. "
        f"On the test examples, {' and '.join(figures)}. {missed_goal(manifest, found.rates)}"
    ).rstrip()
    if len(thresholds) > 1:
        text += " Each fold was tested with a threshold of its own, and the saved model uses their mean."
    if unsupported := [own.positives for own in thresholds if not own.supported]:
        text += (
            f" Validation, with {count(min(unsupported), 'positive')}, cannot support {_goal(manifest)}. "
            "The nearest threshold was taken. Ask for less, or add examples of that class."
        )
    return text


def coverage(suspects: Suspects, manifest: Manifest) -> str:
    """Which examples were checked for wrong labels."""
    if not suspects.uncovered:
        return f"All {count(suspects.covered, 'example')} were checked, each by a model that never trained on it."
    is_classes = task_of(manifest).is_single_label
    return (
        f"The {suspects.covered:,} validation and test examples were checked, and the "
        f"{count(suspects.uncovered, 'training example')} could not be: the model has learnt their labels. "
        f"Cross-validation checks them all{', and so does `recipe: probe` for images' * is_classes}."
    )


def outside_by_design(manifest: Manifest) -> str:
    share = 100 * (1 - manifest.settings["coverage"])
    return f"About {share:.2g}% of right values lie outside their interval, and none lies very far outside."


def intervals_held(manifest: Manifest, held: list[Held]) -> str:
    _, _, width, share = held[0]
    return (
        f"The intervals held {percent(share.value, 1)} of the true values ({ACCURACY.span(share)}), where "
        f"{100 * manifest.settings['coverage']:g}% was asked for. Their mean width is {significant(width, 3)}. "
        f"{short_coverage(manifest, share)}"
    ).rstrip()


def short_coverage(manifest: Manifest, share: Interval) -> str:
    is_short = share.high < manifest.settings["coverage"]
    return "The intervals are too narrow here: the validation examples were too few, or unlike these." * is_short


def blend(manifest: Manifest) -> dict[str, float]:
    """The best seed's weights, as means over its folds. Empty for a model that is no blend."""
    fits = manifest.fits_of(manifest.best_seed)
    return {kind: sum(fit.blend_weights[kind] for fit in fits) / len(fits) for kind in fits[0].blend_weights}


def _thresholds(manifest: Manifest) -> list[Threshold]:
    return [fit.threshold for fit in manifest.fits_of(manifest.best_seed) if fit.threshold]


def _goal(manifest: Manifest) -> str:
    return "{} {:g}".format(*manifest.goal) if manifest.goal else ""


def tested_on(test_set: TestSetSummary) -> str:
    """What the test scores rest on."""
    groups = f" in {count(test_set.groups, 'group')}" if test_set.groups else ""
    if test_set.folds == 1:
        return count(test_set.examples, "test example") + groups
    return f"{count(test_set.examples, 'example')}{groups}, by {test_set.folds}-fold cross-validation"


def basis(comparison: Comparison) -> str:
    lower = " (lower is better)" if comparison.metric.direction < 0 else ""
    return f"{comparison.metric.title}{lower} on {tested_on(comparison.test_set)}"


def majority(metric: Metric, test_set: TestSetSummary, quoted: str) -> str:
    """The score that needs no model. `quoted` is the commonest class, as the page or file quotes it."""
    how = f"Always answering {quoted}" if metric.decided else "Knowing only the classes' shares"
    how = f"Always answering the mean, {test_set.constant.shown}," if metric.relative else how
    return f"{how} scores {metric.show(test_set.floor)}"


def _names(runs: list[str]) -> str:
    return " and ".join(runs) if len(runs) <= 2 else f"{len(runs)} other runs"
