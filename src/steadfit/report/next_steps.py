"""What to do next, from all that a run's page shows. The steps that can change the most come first."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from steadfit.report.contents import RunResult
from steadfit.report.curves import diagnose
from steadfit.report.wording import count, missed_goal, short_coverage
from steadfit.schema.processed import Finding

STEPS = 5
LOW_RECALL = 2 / 3

Step = tuple[str, str]  # the id of the section that shows why, if any, and a sentence


def next_steps(result: RunResult, sections: dict[str, Any], findings: list[Finding]) -> list[Step]:
    steps = [("", "Settle the warning above first, since the scores may mislead.")] * any(
        own.beside_scores for own in findings
    )
    if result.at_chance:
        text, cause = "Do not use it yet: the test does not show that it beats guessing.", diagnose(result.manifest)
        return [*steps, ("learning" if cause else "", f"{text} {cause or 'Try other inputs, or another recipe.'}")]
    steps += islice((step for step in _steps(result, sections) if step[1]), STEPS - 1 - len(steps))
    return [*steps, ("", f"To use it, run `steadfit predict {result.run} PATH`.")]


def _steps(result: RunResult, sections: dict[str, Any]) -> Iterator[Step]:
    manifest = result.manifest
    if (found := sections.get("subgroups")) is not None:
        yield "subgroups", found.advice
    if found := sections.get("decision"):
        yield "decision", missed_goal(manifest, found.rates)
        if not manifest.goal and (recall := found.rates["recall"]).value < LOW_RECALL:
            yield (
                "decision",
                f"It finds only {recall.value:.0%} of “{found.positive}”. If a miss costs more than a false alarm, "
                "give the run a goal, such as `threshold: {recall: 0.8}`.",
            )
    if found := sections.get("intervals"):
        yield "intervals", short_coverage(manifest, found[0].share)
    yield "learning", diagnose(manifest) or ""
    if (found := sections.get("suspects") or sections.get("outliers")) and (doubted := len(found[0].doubtful)):
        yield "suspects", f"Check {count(doubted, 'label')} that may be wrong."
    if (found := sections.get("label_suspects")) and len(found[0].ranked):
        yield "suspects", "Check the labels that are likeliest to be missing or wrong."
    if (found := sections.get("growth")) is not None:
        yield "growth", found.advice
    if (found := sections.get("labels")) and len(found.scored) > 1 and (weakest := found.scored[0]).f1 < 0.9:
        yield "labels", f"The weakest label is “{weakest.name}”, with an F1 of {weakest.f1:.0%}. Look at its mistakes."
    if (found := sections.get("classes")) and len(found.classes) > 2 and found.wrong:
        cell = next(iter(found.cells.values()))
        pair = f"“{found.classes[cell.label]}” taken for “{found.classes[cell.predicted]}”"
        yield "classes", f"Look at its commonest mistake: {pair}, {count(cell.size, 'time')}."
    if sections.get("growth") is None and not manifest.settings.get("train_share"):
        yield "", "To see whether more data would help, compare it with a copy that has `train_share: 0.5`."
