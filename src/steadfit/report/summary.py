"""The comparison as text: Markdown for a pull request, and a few lines for the terminal."""

import re

from tabulate import tabulate

from steadfit.report.contents import Comparison
from steadfit.report.subgroups import leader_fails
from steadfit.report.wording import (
    ENSEMBLE,
    basis,
    changed_epochs,
    conditions,
    cut_short,
    headline,
    majority,
    percent,
    rates,
    verdict,
)
from steadfit.terminal import visible


def markdown(comparisons: list[Comparison], unfinished: dict[str, str]) -> str:
    blocks = ["# Results"]
    blocks += [f"> **{escape(run)} has no score.** {escape(reason)}" for run, reason in unfinished.items()]
    return "\n\n".join([*blocks, *map(section, comparisons)]) + "\n"


def section(comparison: Comparison) -> str:
    """Returns one dataset's part of the Markdown."""
    blocks = [f"## {escape(comparison.dataset)}", f"**{escape(headline(comparison))}**"]
    if not comparison.results:
        return "\n\n".join(blocks)
    floor = majority(comparison.metric, comparison.test_set, _code(comparison.test_set.constant.shown))
    scores = f"Scores are {basis(comparison)}. {floor}."
    if any(comparison.ensemble(result) is not None for result in comparison.results):
        scores += f" {ENSEMBLE}"
    blocks += [_table(comparison, full=True), scores]
    if comparison.results[0].recall_and_precision:
        blocks.append(rates(comparison, _code(comparison.info.classes[comparison.info.positive])))
    blocks.append("\n".join(f"- {escape(verdict(comparison.metric, pair))}" for pair in comparison.pairs))
    blocks.append(escape(cut_short(comparison)))
    if fails := leader_fails(comparison):
        blocks.append(f"{escape(fails)} [See all subgroups](runs/{comparison.results[0].run}/index.html#subgroups).")
    for result in comparison.results:
        if sentence := changed_epochs(result.manifest):
            blocks.append(f"In {escape(result.run)}, {sentence}")
    for finding in comparison.cautions:
        fix = f" Set in the dataset's entry: {_code(finding.fix)}" if finding.fix else ""
        blocks.append(f"> **Caution.** {escape(finding.message)}{fix}")
    return "\n\n".join(filter(None, blocks))


def terminal(comparisons: list[Comparison]) -> str:
    blocks = []
    for comparison in comparisons:
        if comparison.results:
            lines = [f"{comparison.dataset}: {basis(comparison)}", _table(comparison, full=False)]
            if comparison.results[0].at_chance or any(result.manifest.goal for result in comparison.results):
                lines.append(headline(comparison))
            lines += [verdict(comparison.metric, pair) for pair in comparison.pairs]
            lines += filter(None, [cut_short(comparison), leader_fails(comparison)])
            lines += [f"Caution: {finding.message}" for finding in comparison.cautions]
            blocks.append("\n".join(lines))
    return "\n\n".join(blocks)


def _table(comparison: Comparison, full: bool) -> str:
    gaps = {pair.run.run: pair.difference for pair in comparison.against_leader}
    metric = comparison.metric
    rows = []
    for result in comparison.results:
        difference = gaps.get(result.run)
        ensemble = comparison.ensemble(result)
        row = {
            "Run": escape(result.run) if full else result.run,
            "Validation": metric.show(result.validation),
            "Test": metric.show(result.test.value),
            "95% interval": metric.span(result.test),
            **{name.title(): percent(share, 1) for name, share in result.recall_and_precision.items()},
            "Seeds": str(len(result.seed_scores)),
            "Verdict": f"{difference.verdict} ({metric.gap(difference.value, '+')})" if difference else "leader",
        }
        if full:
            row["Ensemble (test)"] = "" if ensemble is None else metric.show(ensemble)
            row["Parameters"] = f"{result.manifest.parameters:,}"
        if any(conditions(other) for other in comparison.results):
            row["Notes"] = "; ".join(conditions(result))
        rows.append(row)
    align = ["left" if column in ("Run", "Verdict", "Notes") else "right" for column in rows[0]]
    return tabulate(rows, "keys", "pipe" if full else "simple", disable_numparse=True, colalign=align)


def escape(text: str) -> str:
    """Makes text plain in Markdown, even the backticks around a setting, since a column's name may have some."""
    return re.sub(r"([\\`*_\[\]<>&|~$@#])", r"\\\1", visible(" ".join(text.split())))


def _code(text: str) -> str:
    """Returns a code span. Its fence is longer than any run of backticks in the text, so nothing is interpreted."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if len(fence) > 1 else ""
    return fence + padding + visible(" ".join(text.splitlines())) + padding + fence
