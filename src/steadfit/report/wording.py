"""Numbers and verdicts in plain words, the same on a page, in the summary and in the terminal."""

import math

import numpy as np

from steadfit.metrics import Metric
from steadfit.metrics.classes import ACCURACY
from steadfit.metrics.goals import goal_of
from steadfit.metrics.interface import significant
from steadfit.metrics.numbers import MAE, RMSE
from steadfit.models.trained.manifest import Manifest
from steadfit.report.contents import Comparison, Held, Pair, Row, RunResult, Suspects, TwoClasses, Untouched
from steadfit.report.curves import epochs_trained, late_gain, more_training, still_improving
from steadfit.report.diagnosis import diagnose
from steadfit.schema.model import Growth, Threshold
from steadfit.schema.run import as_line
from steadfit.statistics.intervals import Interval, TestSetSummary, failures_allowed
from steadfit.statistics.verdicts import Difference, negligible_gap
from steadfit.tasks.registry import task_of

USEFUL_RANKING = 0.7  # the ROC AUC from which probabilities are said to tell the classes apart
UNEVEN = 2 / 3  # classes are uneven if the commonest has this share
CHEAPER = 1.2  # a run is named as the cheaper one if the other is so many times its size
CALIBRATION_ERROR = "how far the stated probabilities are from how often they come true"
ENSEMBLE = "The ensemble averages the answers of a run's seeds, and is scored on the test examples."


def percent(share: float, digits: int = 2) -> str:
    return f"{100 * share:.{digits}f}%"


def threshold_percent(threshold: float) -> str:
    """Has enough digits to tell a threshold near 0 or 1 from those."""
    digits = 1 - math.floor(math.log10(100 * max(min(threshold, 1 - threshold), 1e-9)))
    return percent(threshold, max(digits, 1))


def count(number: int, noun: str) -> str:
    plural = f"{noun}es" if noun.endswith("s") else f"{noun}s"
    return f"{number:,} {noun if number == 1 else plural}"


def size(megabytes: float | None) -> str:
    return significant(megabytes, 2) if megabytes else "–"


# A dataset's runs together


def headline(comparison: Comparison) -> str:
    """Returns the outcome for a dataset."""
    if not comparison.results:
        return "No run on this dataset has a score yet."
    leader = comparison.results[0]
    if all(result.at_chance for result in comparison.results):
        who = "No run is" if comparison.against_leader else f"{leader.run} is no"
        return f"{who} better than chance, as far as the test can tell. {_way_out(comparison)}"
    text = _standing(comparison)
    if leader.at_chance:
        text += f" {_at_chance(leader)}"
    goal = goal_of(comparison.metric.name)
    if goal and not leader.manifest.goal:
        recall, precision = (percent(share, 0) for share in leader.recall_and_precision.values())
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


def _names(runs: list[str]) -> str:
    return " and ".join(runs) if len(runs) <= 2 else f"{len(runs)} other runs"


def _way_out(comparison: Comparison) -> str:
    """Says what to try when no run beats chance."""
    # Where a class is rare, always naming the other is hard to beat, even for a model that ranks well.
    is_uneven = comparison.metric is ACCURACY and comparison.test_set.floor >= UNEVEN
    if is_uneven and any(result.metrics["val"].get("roc_auc", 0) >= USEFUL_RANKING for result in comparison.results):
        return "The probabilities do tell the classes apart, so set `metric: balanced_accuracy` or a `threshold`."
    if any(finding.kind == "far_off_targets" for finding in comparison.findings):
        return "Far-off targets carry these scores, so first correct them or leave them out."
    return "Try other inputs, more examples or a longer training."


def _at_chance(result: RunResult) -> str:
    return f"{result.run} is no better than chance, as far as the test can tell."


def explained(metric: Metric) -> str:
    """Says what a metric is, for where it first appears."""
    return f"{capitalised(metric.title)} is {metric.meaning}." if metric.meaning else ""


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def champion(comparison: Comparison) -> str:
    """Names the model that is in use, if there is one."""
    if not (comparison.champion and comparison.results):
        return ""
    version, leader = comparison.champion.version, comparison.results[0]
    same = next((result for result in comparison.results if comparison.is_champion(result)), None)
    who = same.run if same else f"an earlier model of {comparison.champion.run}, which is not among these"
    text = f"The champion, version {version}, is {who}."
    if same is leader:
        return text
    return f"{text} To learn whether {leader.run} may replace it: `steadfit promote {leader.run} --dry-run`."


def untouched(found: Untouched) -> str:
    """Gives a run's score where relabelling cannot flatter it."""
    metric, run = found.metric, found.result.run
    text = (
        f"On the {count(found.examples, 'test example')} that nobody relabelled, "
        f"{run} scores {metric.show(found.score)} {metric.title}"
    )
    if found.difference is None:
        return f"{text}."
    before = metric.show(found.score - found.difference.value)
    text += (
        f", against {before} before. {gap_sentence(metric, found.result.manifest, found.difference, run, 'before')}."
    )
    return f"{text} Its settings or examples changed too." if found.other_changes else text


def basis(comparison: Comparison) -> str:
    lower = " (lower is better)" if comparison.metric.direction < 0 else ""
    return f"{comparison.metric.title}{lower} on {tested_on(comparison.test_set)}"


def tested_on(test_set: TestSetSummary) -> str:
    """Says what the test scores rest on."""
    groups = f" in {count(test_set.groups, 'group')}" if test_set.groups else ""
    weighted = "weighted " if test_set.is_weighted else ""
    if test_set.folds == 1:
        return count(test_set.examples, f"{weighted}test example") + groups
    return f"{count(test_set.examples, f'{weighted}example')}{groups}, by {test_set.folds}-fold cross-validation"


def majority(metric: Metric, test_set: TestSetSummary, quoted: str) -> str:
    """Gives the score that needs no model. `quoted` is the commonest class, as the page or file quotes it."""
    how = f"Always answering {quoted}" if metric.decided else "Knowing only the classes' shares"
    if metric.relative:
        how = f"Always answering the mean, {test_set.constant.shown},"
    return f"{how} scores {metric.show(test_set.floor)}"


def rates(comparison: Comparison, quoted: str) -> str:
    """Explains the columns of recall and precision, and how goals are compared. `quoted` is the positive class."""
    text = f"Recall is the share of {quoted} that a run finds, and precision how often that answer is right."
    if not any(result.manifest.goal for result in comparison.results):
        return text
    return f"{text} The scores do not depend on those thresholds: they judge every run by its probabilities."


def unseen_failures(metric: Metric, test_set: TestSetSummary) -> str:
    """Says why the intervals are lopsided, if they are."""
    if not (metric.with_failures and failures_allowed(test_set.examples)):
        return ""
    return "So few examples may lack a rare large error, and the bands allow for that. MAE is a steadier metric."


# A pair of runs


def verdict(metric: Metric, pair: Pair) -> str:
    """Returns the outcome for a pair of runs. `metric` is that of the table beside it."""
    return f"{_outcome(metric, pair)}. {advice(pair)}".rstrip()


def _outcome(metric: Metric, pair: Pair) -> str:
    difference, run, other = pair.difference, pair.run.run, pair.other.run
    if _differs_in_threshold_only(pair):
        return f"{run} and {other} give the same probabilities, so neither is better"
    if _differs_in_coverage_only(pair):
        return f"{run} and {other} predict the same numbers, so neither is better"
    has_goal = pair.run.manifest.goal or pair.other.manifest.goal
    by = f" in {pair.metric.title}" if has_goal or pair.metric != metric else ""
    sentence = gap_sentence(pair.metric, pair.run.manifest, difference, run, other + by)
    if lone := [result.run for result in (pair.run, pair.other) if _lacks_seeds(result.manifest)]:
        sentence += f"; with one seed, seed variation was not measured for {' or '.join(lone)}"
    return sentence


def short_verdict(metric: Metric, pair: Pair) -> str:
    """Returns the outcome as one sentence. The report has the advice."""
    sentence = _outcome(metric, pair)
    if pair.same_probabilities or (pair.run.at_chance and pair.other.at_chance):
        return f"{sentence}."
    if pair.difference.negligible:
        sentence += ", which is too little to matter"
    if pair.difference.verdict == "unclear" and (cheaper := _cheaper(pair)):
        sentence += f"; the cheaper is {cheaper}"
    return f"{sentence}."


def gap_sentence(metric: Metric, manifest: Manifest, difference: Difference, run: str, other: str) -> str:
    unit = gap_unit(metric, manifest)
    if difference.verdict == "unclear":
        return f"It is unclear whether {run} differs from {other}: {possible_gaps(metric, difference, unit)}"
    return (
        f"{run} is {difference.verdict} than {other} by {metric.gap(abs(difference.value))}{unit} "
        f"(95% interval: {gap_sizes(metric, difference)})"
    )


def difference_cells(metric: Metric, difference: Difference | None, otherwise: str = "") -> Row:
    """Returns a table's last three cells. `otherwise` stands for the verdict where there is no difference."""
    if difference is None:
        return {"Difference": "", "95% interval": "", "Verdict": otherwise}
    ends = " to ".join(metric.gap(end, "+") for end in (difference.low, difference.high))
    return {"Difference": metric.gap(difference.value, "+"), "95% interval": ends, "Verdict": difference.verdict}


def possible_gaps(metric: Metric, gap: Interval, unit: str) -> str:
    """Describes an interval that holds zero."""
    worst, best = sorted(metric.direction * end for end in (gap.low, gap.high))
    return f"it could be anywhere from {metric.gap(-worst)}{unit} worse to {metric.gap(best)} better"


def gap_sizes(metric: Metric, gap: Interval) -> str:
    """Describes an interval that lies on one side of zero."""
    return " to ".join(metric.gap(size) for size in sorted((abs(gap.low), abs(gap.high))))


def gap_unit(metric: Metric, manifest: Manifest) -> str:
    """Returns what follows a difference in a sentence, with its space."""
    if metric.percent:
        return " points"
    target = manifest.target_format if metric in (RMSE, MAE) else None
    if target is None or target.unit == "%":
        return ""
    if target.duration:
        return " days"
    return f" {target.unit}" if target.unit else ""


def advice(pair: Pair) -> str:
    """Says what to make of a verdict, or to do about it. A clear one between two finished runs needs none."""
    if _differs_in_threshold_only(pair):
        return "Only their thresholds differ, which trade precision for recall."
    if _differs_in_coverage_only(pair):
        return "Only their intervals differ, which trade width for coverage."
    if pair.run.at_chance and pair.other.at_chance:
        return "Neither is better than chance."
    sentences = [_at_chance(result) for result in (pair.run, pair.other) if result.at_chance]
    if pair.difference.verdict == "unclear":
        sentences.append(_settling(pair))
        if pair.difference.advice and (cheaper := _cheaper(pair)):
            sentences.append(f"The cheaper run is {cheaper}.")
    return " ".join(sentences)


def cut_short(comparison: Comparison) -> str:
    """Names the runs that were still improving by enough to change one of their verdicts."""
    runs = {}
    for pair in comparison.pairs:
        worst, best = sorted(pair.metric.direction * end for end in (pair.difference.low, pair.difference.high))
        # What each would have to gain to be no longer worse or, if that is unclear, to be better.
        needs = {"worse": (-best, math.inf), "better": (math.inf, worst), "unclear": (-worst, best)}
        for result, needed in zip((pair.run, pair.other), needs[pair.difference.verdict], strict=True):
            manifest, trouble = result.manifest, diagnose(result.manifest)
            if trouble and trouble.trouble != "too few epochs":  # more epochs are not the cure
                continue
            if not pair.same_probabilities and still_improving(manifest) and late_gain(manifest) > needed:
                runs[result.run] = f"{result.run} (try `{as_line(more_training(manifest, 2))}`)"
    return f"Still improving, by enough to change a verdict: {', '.join(runs.values())}." if runs else ""


def _settling(pair: Pair) -> str:
    difference = pair.difference
    if difference.negligible:
        return f"Any gap in that range is too small to matter, so take {_cheaper(pair) or 'the simpler or faster run'}."
    if difference.advice is None:
        return (
            "This dataset is too small to settle it, even with more seeds. "
            f"Unless a gap in that range would matter to you, take {_cheaper(pair) or 'the simpler or faster run'}."
        )
    more_seeds, folds = difference.advice
    needs = [
        "testing every example, with `split: {folds: 5}` on the dataset," if folds else "",
        f"about {count(more_seeds, 'more seed')} for each run" if more_seeds else "",
    ]
    return f"{' and '.join(filter(None, needs)).capitalize()} would settle a gap of the size that was seen."


def _cheaper(pair: Pair) -> str:
    """Names the smaller of the two, if it is clearly so. Times would differ from one report to the next."""
    smaller, larger = sorted((pair.run, pair.other), key=lambda result: result.megabytes or 0)
    if (
        smaller.at_chance
        or not (smaller.megabytes and larger.megabytes)
        or larger.megabytes < CHEAPER * smaller.megabytes
    ):
        return ""
    return f"{smaller.run}, with {size(smaller.megabytes)} MB against {size(larger.megabytes)}"


def _differs_in_threshold_only(pair: Pair) -> bool:
    return pair.same_probabilities and pair.run.manifest.goal != pair.other.manifest.goal


def _differs_in_coverage_only(pair: Pair) -> bool:
    return pair.same_probabilities and "coverage" in (key for key, _, _ in pair.changes)


# One run


def conditions(result: RunResult) -> list[str]:
    """Lists what a reader has to know beside a run's score."""
    manifest = result.manifest
    thresholds = _thresholds(manifest)
    cells = len(result.grid.cells) if result.grid else 0
    applies = {
        "no better than chance": result.at_chance,
        "one seed: seed variation was not measured": _lacks_seeds(manifest),
        f"chosen from {cells} cells": cells > 1,
        "test-time mirroring": manifest.model.mirror,
        "test-time shifts": manifest.model.shifts,
        "class weights": manifest.class_weighted,
        f"threshold for {_goal(manifest)}": bool(thresholds),
        "validation cannot support its threshold": not all(threshold.supported for threshold in thresholds),
    }
    diagnosis = diagnose(manifest)
    trouble = [diagnosis.trouble] if diagnosis else []
    return trouble + [words for words, holds in applies.items() if holds]


def _lacks_seeds(manifest: Manifest) -> bool:
    return manifest.is_random and len(manifest.seeds) == 1


def seeds_used(manifest: Manifest) -> str:
    return count(len(manifest.seeds), "seed") if manifest.is_random else "no random numbers"


def which_seed(manifest: Manifest, rest: str = "on the test examples") -> str:
    """Returns the subtitle of a section that shows the best seed."""
    return f"seed {manifest.best_seed}, {rest}" if manifest.has_several_models else rest


def changed_epochs(manifest: Manifest) -> str | None:
    """Says why the run trained for another number of epochs than its `epochs`, if not because it stopped early."""
    if manifest.budget:
        return f"`max_time: {manifest.settings['max_time']}` cut the budget to `{as_line(manifest.budget)}`."
    asked, fewest, most = map(manifest.settings.get, ("epochs", "min_steps", "max_steps"))
    if not asked or manifest.model.kind == "logistic":  # a `blend` of one text has `epochs`, but becomes `logistic`
        return None
    trained = epochs_trained(manifest)
    if trained > asked and fewest:
        return f"`min_steps: {fewest}` raised the epochs from {asked} to {trained:g}, since an epoch has few steps."
    if trained < asked and most and all(fit.stopped_by == "budget" for fit in manifest.described_fits()):
        return f"`max_steps: {most}` lowered the epochs from {asked} to {trained:g}, since an epoch has many steps."
    return None


def kept_the_probe(manifest: Manifest) -> str:
    if any(fit.kept_step for fit in manifest.described_fits()):
        return ""
    return (
        "Fine-tuning did not beat the probe that it started from, so the probe was kept. "
        "`recipe: probe` gives that model in less time."
    )


def blend(manifest: Manifest) -> dict[str, float]:
    """Returns the best seed's weights, as means over its folds. There are none for a model that is no blend."""
    fits = manifest.described_fits(manifest.best_seed)
    return {kind: sum(fit.blend_weights[kind] for fit in fits) / len(fits) for kind in fits[0].blend_weights}


def decision(manifest: Manifest, found: TwoClasses) -> str:
    """Says when the best seed answers the positive class, and how that does on the test examples."""
    thresholds = _thresholds(manifest)
    reason = f", chosen for {_goal(manifest)}" if thresholds else ""
    figures = [f"{name} is {percent(rate.value, 1)} ({ACCURACY.span(rate)})" for name, rate in found.rates.items()]
    if "precision" not in found.rates:
        figures.append("it never gives that answer")
    text = (
        f"The answer is “{found.positive}” from a probability of {threshold_percent(found.threshold)}{reason}. "
        f"On the test examples, {' and '.join(figures)}. {missed_goal(manifest, found.rates)}"
    ).rstrip()
    if len(thresholds) > 1:
        text += " Each fold was tested with a threshold of its own, and the saved model uses their mean."
    if unsupported := [threshold.positives for threshold in thresholds if not threshold.supported]:
        text += (
            f" Validation, with {count(min(unsupported), 'positive')}, cannot support {_goal(manifest)}. "
            "The nearest threshold was taken. Ask for less, or add examples of that class."
        )
    return text


def missed_goal(manifest: Manifest, found: dict[str, Interval]) -> str:
    """Returns a sentence if the recall or precision falls clearly short of the goal."""
    goal = manifest.goal
    if goal and goal.kind in found and found[goal.kind].high < goal.value:
        return f"The {goal.kind} of {percent(found[goal.kind].value, 1)} falls short of the goal of {goal.value:.0%}."
    return ""


def _thresholds(manifest: Manifest) -> list[Threshold]:
    return [fit.threshold for fit in manifest.fits_of(manifest.best_seed) if fit.threshold]


def _goal(manifest: Manifest) -> str:
    return "{} {:g}".format(*manifest.goal) if manifest.goal else ""


def intervals_held(manifest: Manifest, held: list[Held]) -> str:
    _, _, width, share = held[0]
    return (
        f"The intervals held {percent(share.value, 1)} of the true values ({ACCURACY.span(share)}), where "
        f"{100 * manifest.settings['coverage']:g}% was asked for. Their mean width is {significant(width, 3)}. "
        f"{short_coverage(manifest, share)}"
    ).rstrip()


def short_coverage(manifest: Manifest, share: Interval) -> str:
    if share.high < manifest.settings["coverage"]:
        return "The intervals are too narrow here: the validation examples were too few, or unlike these."
    return ""


def outside_by_design(suspects: Suspects, manifest: Manifest) -> str:
    share, ranked = 100 * (1 - manifest.settings["coverage"]), suspects.ranked
    farthest = np.maximum(ranked["low"] - ranked["label"], ranked["label"] - ranked["high"]).max()
    return (
        f"About {share:.2g}% of right values lie outside their interval. "
        f"Here the farthest is {significant(farthest, 3)} outside, but beside its interval's width that is no sure "
        "sign of a wrong value."
    )


def coverage(suspects: Suspects, manifest: Manifest) -> str:
    """Says which examples were checked for wrong labels."""
    if not suspects.uncovered:
        return f"All {count(suspects.covered, 'example')} were checked, each by a model that never trained on it."
    probe = ", and so does `recipe: probe` for images" if task_of(manifest).is_single_label else ""
    return (
        f"The {suspects.covered:,} validation and test examples were checked, and the "
        f"{count(suspects.uncovered, 'training example')} could not be: the model has learnt their labels. "
        f"Cross-validation checks them all{probe}."
    )


def more_data(metric: Metric, growth: Growth) -> str:
    """Says whether twice as many training examples would help."""

    def shown(gain: float) -> str:
        return f"{100 * gain:.1f}" if metric.percent else significant(gain, 2)

    points = " points" if metric.percent else ""
    change = f"twice as many examples would probably {'raise' if metric.direction > 0 else 'lower'} its {metric.title}"
    negligible = negligible_gap(metric, abs(metric.best - growth.scores[-1]))
    if growth.high <= negligible:
        return f"More data would hardly help this model: {change} by {shown(growth.high)}{points} at most."
    if growth.low < negligible / 10:
        return f"More data may or may not help this model: {change} by 0 to {shown(growth.high)}{points}."
    size = f"about {shown(growth.gain)}{points} ({shown(growth.low)} to {shown(growth.high)})"
    return f"More data should help this model: {change} by {size}."
