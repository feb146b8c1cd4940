"""The result of `steadfit score`, in the same words in the terminal and on its page."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tabulate import tabulate

from steadfit.inputs.table.names import quoted
from steadfit.metrics import Metric
from steadfit.metrics.classes import ACCURACY
from steadfit.models.trained.manifest import Manifest
from steadfit.report.against import Against
from steadfit.report.answers import Answers, Errors
from steadfit.report.html import render
from steadfit.report.labels import Labels
from steadfit.report.subgroups import SubgroupReport
from steadfit.report.wording import count, gap_unit, missed_goal, percent, short_coverage
from steadfit.statistics.intervals import Interval
from steadfit.statistics.verdicts import Agreement
from steadfit.tasks.registry import task_of

NAMED_IN_TERMINAL, NAMED_ON_PAGE = 5, 200


class Seen(NamedTuple):
    """The examples that equal one that the model was trained or validated on."""

    names: list[str]
    by_chance: bool  # new rows would do so as often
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
    against: Against | None = None


class Remark(NamedTuple):
    level: str
    text: str
    items: Sequence[str] = ()


def score_text(result: NewScore) -> str:
    lines = [
        _headline(result),
        _verdict(result),
        "",
        tabulate(_rows(result), ["", "score", "95% interval"], disable_numparse=True),
        "",
    ]
    lines += [result.subgroups.text(), ""] if result.subgroups else []
    for level, text, items in _remarks(result):
        lines.append(f"{level}: {text}")
        if items:
            lines.append(f"  {', '.join(items[:NAMED_IN_TERMINAL])}{', ...' * (len(items) > NAMED_IN_TERMINAL)}")
    return "\n".join([*lines, *(["", result.against.text()] if result.against else [])]).rstrip()


def score_page(result: NewScore, answers: Answers | Errors | Labels) -> str:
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


def _scored(metric: Metric, interval: Interval) -> str:
    return f"{metric.show(interval.value)} (95% interval: {metric.span(interval)})"


def _headline(result: NewScore) -> str:
    metric, examples, seen = result.metric, int(result.scores["examples"]), result.seen
    groups = f" in {count(result.groups, 'group')}" if result.groups else ""
    text = (
        f"On {count(examples, 'example')}{groups}, the {metric.title} of {result.run} is "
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
        worst, best = sorted(metric.direction * end for end in (found.low, found.high))
        return (
            f"That agrees with {test}: "
            f"it could be anywhere from {metric.gap(-worst)}{unit} worse to {metric.gap(best)} better."
        )
    least, most = (metric.gap(end) for end in sorted(map(abs, (found.low, found.high))))
    return f"That is {found.verdict} than {test}, by {metric.gap(abs(found.value))}{unit} ({least} to {most})."


def _rows(result: NewScore) -> list[tuple[str, str, str]]:
    rows = [(name.title, name.show(own.value), name.span(own)) for name, own in result.intervals.items()]
    if held := result.rates.get("coverage"):
        return [*rows, ("inside their interval", percent(held.value), ACCURACY.span(held))]
    for name, own in result.rates.items():
        positive = result.manifest.classes[result.manifest.positive]
        rows.append((f'{name} of "{positive}"', percent(own.value), ACCURACY.span(own)))
    return [*rows, ("calibration error", percent(result.scores["ece"]), "")]


def _remarks(result: NewScore) -> list[Remark]:
    remarks, labelling = [_seen(result.seen, int(result.scores["examples"]))], result.manifest.labelling
    kind = task_of(result.manifest).words.plural
    if missed := missed_goal(result.manifest, result.rates):
        remarks.append(Remark("warning", f"{missed} Train again with examples like these, to set the threshold anew."))
    if result.constant:
        remarks.append(Remark("warning", f"Always answering {result.constant} would do no worse here."))
    if "coverage" in result.rates and (short := short_coverage(result.manifest, result.rates["coverage"])):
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
