"""The result of `steadfit score` and of its `--against`, in the same words in the terminal and on its page."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from tabulate import tabulate

from steadfit.inputs.table.names import quoted
from steadfit.metrics import Metric
from steadfit.metrics.classes import ACCURACY
from steadfit.models.trained.manifest import Manifest
from steadfit.report.answers import Classes, Errors, Labels
from steadfit.report.files import as_cells, write_answers
from steadfit.report.html import render
from steadfit.report.subgroups import SubgroupReport
from steadfit.report.wording import (
    count,
    gap_sentence,
    gap_sizes,
    gap_unit,
    missed_goal,
    percent,
    possible_gaps,
    short_coverage,
)
from steadfit.statistics.intervals import Interval
from steadfit.statistics.verdicts import Agreement, Difference
from steadfit.tasks.registry import task_of

NAMED_IN_TERMINAL, NAMED_ON_PAGE = 5, 200


@dataclass(frozen=True)
class Against:
    """One model against another on the same examples."""

    run: str
    other: str
    manifest: Manifest  # of the run
    metric: Metric
    examples: int
    scores: tuple[float, float]
    difference: Difference
    differing: pd.DataFrame  # the examples on which one did better, with the largest gaps first
    notes: list[str]
    examples_to_rule_out: Callable[[float], int | None]  # how many would show that the run is not worse by so much
    unsure: Sequence[str] = ()  # the models that cannot tell which examples they were trained on

    @property
    def verdict(self) -> str:
        ours, theirs = map(self.metric.show, self.scores)
        text = gap_sentence(self.metric, self.manifest, self.difference, self.run, self.other)
        examples = count(self.examples, "example") + ("" if self.unsure else " that neither was trained on")
        doubts = "".join(
            f" {name} cannot tell if it was trained on some, which would flatter it." for name in self.unsure
        )
        return f"{text}. On {examples}, their {self.metric.title} is {ours} and {theirs}.{doubts}"

    def wins(self) -> list[tuple[str, list[tuple[str, ...]]]]:
        """Returns for each model a sentence, and the rows of the examples on which it did better."""
        task = task_of(self.manifest)
        wins = []
        for name in (self.run, self.other):
            won = self.differing[self.differing["better"] == name].drop(columns="better")
            text = f"{name} {task.words.does_better} on {count(len(won), 'example')}"
            if task.is_single_label:
                classes = [f'{size:,} "{label}"' for label, size in won["label"].value_counts().items()]
                text = f"Only {text}: {_first_few(classes)}" if classes else f"Only {text}"
            cells = (as_cells(str(column), won[column], 3) for column in won)
            wins.append((f"{text}.", [*zip(*cells, strict=True)]))
        return wins

    def text(self) -> str:
        return "\n  ".join([self.verdict, *(sentence for sentence, _ in self.wins()), *self.notes])

    def figures(self) -> dict[str, Any]:
        return {
            "run": self.run,
            "against": self.other,
            "metric": self.metric.name,
            "examples": self.examples,
            "score": self.scores[0],
            "other_score": self.scores[1],
            **self.difference.figures(),
        }

    def write_differences(self, path: Path) -> None:
        write_answers(path, [(dict(self.differing), {}, pd.DataFrame())])


class Seen(NamedTuple):
    """The examples that equal one that the model was trained or validated on."""

    names: list[str]
    by_chance: bool  # new rows would match one as often, so these need not be copies
    without: Interval | None  # the score of the others, unless there are none or chance explains these


@dataclass(frozen=True)
class NewScore:
    run: str
    source: str
    manifest: Manifest
    metric: Metric  # the run's, or accuracy if that needs more classes than there are
    scores: dict[str, float]  # metrics.json
    intervals: dict[Metric, Interval]
    rates: dict[str, Interval]  # recall and precision, at the model's threshold; or `coverage`
    groups: int | None
    constant: str | None  # an answer that would do as well for all examples, if there is one
    seen: Seen | None  # None if the model cannot tell
    test: Interval | None  # the run's test score
    agreement: Agreement | None
    unknown: dict[str, int]  # the examples of each class that the model does not know
    absent: list[str]  # the model's classes with no example
    without_labels: list[str]  # under several labels, the examples to which none applies
    unlabelled: list[str]
    unreadable: list[str]
    subgroups: SubgroupReport | None  # of the examples that are compared with the test score
    is_weighted: bool = False  # by the column that the dataset names
    against: Against | None = None


class Remark(NamedTuple):
    level: str
    text: str
    items: Sequence[str] = ()


def score_text(result: NewScore) -> str:
    table = tabulate(_rows(result), ["", "score", "95% interval"], disable_numparse=True)
    lines = [_headline(result), _verdict(result), "", table, ""]
    if result.subgroups:
        lines += [result.subgroups.text(), ""]
    for level, text, items in _remarks(result):
        lines.append(f"{level}: {text}")
        if items:
            lines.append(f"  {_first_few(items)}")
    if result.against:
        lines += ["", result.against.text()]
    return "\n".join(lines).rstrip()


def score_page(result: NewScore, answers: Classes | Errors | Labels) -> str:
    return render(
        "score.html",
        result=result,
        headline=_headline(result),
        verdict=_verdict(result),
        rows=_rows(result),
        remarks=_remarks(result),
        named=NAMED_ON_PAGE,
        answers=answers,
    )


def _first_few(items: Sequence[str]) -> str:
    return ", ".join(items[:NAMED_IN_TERMINAL]) + (", ..." if len(items) > NAMED_IN_TERMINAL else "")


def _scored(metric: Metric, interval: Interval) -> str:
    return f"{metric.show(interval.value)} (95% interval: {metric.span(interval)})"


def _headline(result: NewScore) -> str:
    metric, seen = result.metric, result.seen
    groups = f" in {count(result.groups, 'group')}" if result.groups else ""
    text = (
        f"On {count(int(result.scores['examples']), 'example')}{groups}, the {metric.title} of {result.run} is "
        f"{_scored(metric, result.intervals[metric])}."
    )
    if seen and seen.without:
        text += f" Without the {len(seen.names):,} that it was trained on, it is {_scored(metric, seen.without)}."
    return text


def _verdict(result: NewScore) -> str:
    metric, found = result.manifest.measure, result.agreement
    if result.test is None:
        return "There is no saved test score to compare with. It needs this model's project, after `dvc repro`."
    test = f"the run's test {metric.title} of {_scored(metric, result.test)}"
    if found is None:
        reason = "it needs two classes" if metric != result.metric else "the model was trained on every example"
        return f"That cannot be compared with {test}: {reason}."
    unit = gap_unit(metric, result.manifest)
    if found.verdict == "agrees":
        return f"That agrees with {test}: {possible_gaps(metric, found, unit)}."
    return f"That is {found.verdict} than {test}, by {metric.gap(abs(found.value))}{unit} ({gap_sizes(metric, found)})."


def _rows(result: NewScore) -> list[tuple[str, str, str]]:
    rows = [(metric.title, metric.show(score.value), metric.span(score)) for metric, score in result.intervals.items()]
    if held := result.rates.get("coverage"):
        return [*rows, ("inside their interval", percent(held.value), ACCURACY.span(held))]
    for name, rate in result.rates.items():
        positive = result.manifest.classes[result.manifest.positive]
        rows.append((f'{name} of "{positive}"', percent(rate.value), ACCURACY.span(rate)))
    return [*rows, ("calibration error", percent(result.scores["ece"]), "")]


def _remarks(result: NewScore) -> list[Remark]:
    remarks = [_seen(result.seen, int(result.scores["examples"]))]
    labelling = result.manifest.labelling
    kind = task_of(result.manifest).words.plural
    if missed := missed_goal(result.manifest, result.rates):
        remarks.append(Remark("warning", f"{missed} Train again with examples like these, to set the threshold anew."))
    if result.constant:
        remarks.append(Remark("warning", f"Always answering {result.constant} would do no worse here."))
    short = short_coverage(result.manifest, result.rates["coverage"]) if "coverage" in result.rates else ""
    if short:
        remarks.append(Remark("warning", short))
    if result.unknown:
        text = f"{kind.title()} that the model does not know, whose examples count as mistakes"
        sizes = [f"{name} ({size:,})" for name, size in result.unknown.items()]
        remarks.append(Remark("warning", f"{text}: {len(sizes):,}.", sizes))
    for reason, names in (("unlabelled", result.unlabelled), ("missing or unreadable", result.unreadable)):
        if names:
            remarks.append(Remark("warning", f"Left out of the scores, as {reason}: {len(names):,}.", names))
    if result.without_labels:
        text = f"Scored as having no label: {len(result.without_labels):,}. Remove any that are not labelled yet."
        remarks.append(Remark("note", text, result.without_labels))
    if result.absent:
        text = f"There is no example of {quoted(result.absent)}. Another mix of {kind} can move a score by itself."
        remarks.append(Remark("note", text))
    if result.is_weighted:
        remarks.append(Remark("note", f'Each example counts as much as its "{labelling.weight}".'))
    elif labelling.weight:
        text = (
            f'The dataset is weighted by "{labelling.weight}", and this data does not have that. '
            "So its examples count alike, which can move a score by itself."
        )
        remarks.append(Remark("warning", text))
    if labelling.series:
        remarks.append(Remark("note", "The dataset is a series, so the groups are stretches of neighbouring rows."))
    if labelling.group and not result.groups:
        text = (
            f'The dataset is grouped by "{labelling.group}", and this data does not have that. '
            "If its examples come in groups too, the intervals are too narrow."
        )
        remarks.append(Remark("note", text))
    return sorted(remarks, key=lambda remark: remark.level != "warning")


def _seen(seen: Seen | None, examples: int) -> Remark:
    if seen is None:
        text = (
            "This model cannot tell whether it was trained on any of these examples. It can once it is trained again."
        )
        return Remark("note", text)
    if not seen.names:
        return Remark("note", "The model was trained on none of these examples.")
    share = f"{len(seen.names):,} of the {count(examples, 'example')}"
    if seen.by_chance:
        text = (
            f"The inputs of {share} equal those of a training row. They stay in the comparison, since chance "
            "explains that many: steadfit cannot tell a copy from a new row here."
        )
        return Remark("note", text, seen.names)
    return Remark("warning", f"The model was trained or validated on {share}, which flatters its score.", seen.names)
