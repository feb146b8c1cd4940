"""Numbers and verdicts in plain words, the same on a page, in the summary and in the terminal."""

from steadfit.bundle.manifest import Manifest
from steadfit.report.contents import Comparison, Pair
from steadfit.statistics import Interval

METRIC_NAMES = {"accuracy": "accuracy", "balanced_accuracy": "balanced accuracy", "macro_f1": "macro F1"}


def percent(share: float, digits: int = 2) -> str:
    return f"{100 * share:.{digits}f}%"


def points(gap: float, sign: str = "") -> str:
    """In percentage points."""
    return f"{round(100 * gap, 2) + 0.0:{sign}.2f}"  # adding zero turns -0.0 into 0.0


def span(interval: Interval) -> str:
    return f"{100 * interval.low:.1f} to {100 * interval.high:.1f}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "es" if noun.endswith("s") else "s")


def headline(comparison: Comparison) -> str:
    """The outcome for a dataset, in one sentence."""
    if not comparison.results:
        return "No run on this dataset has a score yet."
    leader = comparison.results[0]
    if not comparison.against_leader:
        return (
            f"{leader.run} scores {percent(leader.test.value)} {METRIC_NAMES[comparison.metric]} on the test examples."
        )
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


def verdict(pair: Pair) -> str:
    """The outcome for a pair of runs, in one sentence."""
    gap, run, other = pair.difference, pair.run.run, pair.other.run
    if gap.verdict == "unclear":
        sentence = (
            f"It is unclear whether {run} differs from {other}: "
            f"it could be anywhere from {points(-gap.low)} points worse to {points(gap.high)} better"
        )
    else:
        least, most = sorted((abs(gap.low), abs(gap.high)))
        sentence = (
            f"{run} is {gap.verdict} than {other} by {points(abs(gap.value))} points "
            f"(95% interval: {points(least)} to {points(most)})"
        )
    lone = [result.run for result in (pair.run, pair.other) if len(result.seed_scores) == 1]
    if lone:
        sentence += f"; with one seed, seed variation was not measured for {' or '.join(lone)}"
    return sentence + "."


def conditions(manifest: Manifest) -> list[str]:
    """What a reader has to know beside a run's score."""
    applies = {
        "one seed: seed variation was not measured": len(manifest.seeds) == 1,
        "test-time mirroring": manifest.model.mirror,
        "class weights": manifest.class_weighted,
    }
    return [words for words, holds in applies.items() if holds]


def basis(comparison: Comparison) -> str:
    """What the test scores rest on."""
    examples = count(comparison.test_set.examples, "test example")
    groups = f" in {count(comparison.test_set.groups, 'group')}" if comparison.test_set.groups else ""
    return f"{METRIC_NAMES[comparison.metric]} on {examples}{groups}"


def _names(runs: list[str]) -> str:
    return " and ".join(runs) if len(runs) <= 2 else f"{len(runs)} other runs"
