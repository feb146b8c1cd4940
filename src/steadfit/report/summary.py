"""The comparison as text: Markdown for a pull request, and a few lines for the terminal."""

import re
from collections import Counter

from tabulate import tabulate

from steadfit.report.contents import Comparison, Row, RunResult
from steadfit.report.grid import GridReport
from steadfit.report.plain_words import about
from steadfit.report.subgroups import leader_fails
from steadfit.report.wording import (
    ENSEMBLE,
    basis,
    blend,
    champion,
    changed_epochs,
    conditions,
    cut_short,
    explained,
    headline,
    majority,
    percent,
    rates,
    short_verdict,
    size,
    untouched,
    verdict,
)
from steadfit.terminal import visible

WIDTH = 130  # of a table in the terminal
NUMBER_COLUMNS = {"Validation", "Test", "95% interval", "Recall", "Precision", "Seeds", "Ensemble (test)", "Parameters"}
NUMBER_COLUMNS |= {"Difference", "Before", "After", "Examples", "MB"}


def markdown(comparisons: list[Comparison], unfinished: dict[str, str]) -> str:
    blocks = ["# Results"]
    blocks += [f"> **{escape(run)} has no score.** {escape(reason)}" for run, reason in unfinished.items()]
    return "\n\n".join([*blocks, *map(section, comparisons)]) + "\n"


def section(comparison: Comparison) -> str:
    """Returns one dataset's part of the Markdown."""
    blocks = [f"## {escape(comparison.dataset)}", escape(_of_leader(comparison)), f"**{escape(headline(comparison))}**"]
    if not comparison.results:
        return "\n\n".join(filter(None, blocks))
    blocks.append(escape(champion(comparison).replace("`", "")))
    floor = majority(comparison.metric, comparison.test_set, code(comparison.test_set.constant.shown))
    scores = f"Scores are {basis(comparison)}. {escape(explained(comparison.metric))} {floor}."
    if any(comparison.ensemble(result) is not None for result in comparison.results):
        scores += f" {ENSEMBLE}"
    blocks += [markdown_table(_score_rows(comparison, comparison.settings, full=True)), scores]
    if comparison.results[0].recall_and_precision:
        blocks.append(rates(comparison, code(comparison.info.classes[comparison.info.positive])))
    blocks.append("\n".join(f"- {escape(verdict(comparison.metric, pair))}" for pair in comparison.pairs))
    blocks.append(escape(cut_short(comparison)))
    if fails := leader_fails(comparison):
        blocks.append(f"{escape(fails)} That run's page has all subgroups.")
    for result in comparison.results:
        if sentence := changed_epochs(result.manifest):
            blocks.append(f"In {escape(result.run)}, {sentence}")
    for finding in comparison.cautions:
        fix = f" Set in the dataset's entry: {code(finding.fix)}" if finding.fix else ""
        blocks.append(f"> **Caution.** {escape(finding.message)}{fix}")
    blocks.append("\n".join(f"- {escape(untouched(found))}" for found in comparison.untouched))
    for grid in GridReport.all_of(comparison):
        blocks.append(f"### The grid of {escape(grid.run)}")
        blocks.append(escape(" ".join(grid.sentences).replace("`", "")))
        blocks += [markdown_table(rows) for rows in (grid.effect_rows, grid.cell_rows) if rows]
    return "\n\n".join(filter(None, blocks))


def _of_leader(comparison: Comparison) -> str:
    return about(comparison.results[0].run, comparison.results[0].in_words) if comparison.results else ""


def description(comparison: Comparison, result: RunResult) -> str:
    """Returns Markdown on one run, for its record in MLflow."""
    metric = comparison.metric
    interval = f"{metric.span(result.test)}{'%' if metric.percent else ''}"
    score = f"It scores {metric.show(result.test.value)} {basis(comparison)}, with a 95% interval of {interval}."
    standing = [headline(comparison)] if result is comparison.results[0] else []
    standing += [verdict(metric, pair) for pair in comparison.pairs if pair.run is result]
    paragraphs = [
        " ".join([result.in_words, score, *standing]),  # MLflow folds the other paragraphs away
        *(f"Caution: {finding.message}" for finding in comparison.cautions),
        explained(metric),
    ]
    if blend(result.manifest):
        paragraphs.append("The curves are those of its network alone. The scores are the whole blend's.")
    return "\n\n".join(escape(text.replace("`", "")) for text in paragraphs if text)


def terminal(comparisons: list[Comparison]) -> str:
    blocks = []
    for comparison in comparisons:
        if comparison.results:
            lines = [f"{comparison.dataset}: {basis(comparison)}"]
            lines += filter(None, [_of_leader(comparison), _scores_and_settings(comparison)])
            if comparison.results[0].at_chance or any(result.manifest.goal for result in comparison.results):
                lines.append(headline(comparison))
            lines += [short_verdict(comparison.metric, pair) for pair in comparison.main_pairs]
            lines += filter(None, [cut_short(comparison), leader_fails(comparison)])
            lines += [f"Caution: {finding.message}" for finding in comparison.cautions]
            lines += map(untouched, comparison.untouched)
            blocks.append("\n".join(lines))
            for grid in GridReport.all_of(comparison):
                effects = [text_table(grid.effect_rows)] if grid.effect_rows else []
                sentences = " ".join(grid.sentences).replace("`", "")
                blocks.append("\n".join([f"{grid.run}: what matters in its grid", *effects, sentences]))
    return "\n\n".join(blocks)


def _scores_and_settings(comparison: Comparison) -> str:
    """Returns one table if a terminal has room for it, and else the settings first, with a line for each run."""
    endings = [key.rpartition(".")[2] for key in comparison.settings]
    short = {
        ending if endings.count(ending) == 1 else key: by_run
        for ending, (key, by_run) in zip(endings, comparison.settings.items(), strict=True)
    }
    table = text_table(_score_rows(comparison, short))
    if not short or len(table.splitlines()[1]) <= WIDTH:
        return table
    usual = {}  # the values that most runs have
    for key, by_run in short.items():
        value, runs = Counter(by_run.values()).most_common(1)[0]
        if value and 2 * runs > len(by_run):
            usual[key] = value
    rows = [{"Run": "(most runs)", "Settings": _as_list(usual)}] if usual else []
    for result in comparison.results:
        values = {key: by_run[result.run] for key, by_run in short.items() if by_run[result.run] != usual.get(key, "")}
        rows.append({"Run": result.run, "Settings": _as_list(values)})
    return f"{text_table(rows)}\n\n{text_table(_score_rows(comparison, {}))}"


def _as_list(values: dict[str, str]) -> str:
    return ", ".join(f"{key}: {value or '–'}" for key, value in values.items())


def _score_rows(comparison: Comparison, settings: dict[str, dict[str, str]], full: bool = False) -> list[Row]:
    gaps = {pair.run.run: pair.difference for pair in comparison.against_leader}
    metric = comparison.metric
    rows = []
    for result in comparison.results:
        difference = gaps.get(result.run)
        ensemble = comparison.ensemble(result)
        row = {
            "Run": result.run,
            **{key: by_run[result.run] or "–" for key, by_run in settings.items()},
            "Validation": metric.show(result.validation),
            "Test": metric.show(result.test.value),
            "95% interval": metric.span(result.test),
            **{name.title(): percent(share, 1) for name, share in result.recall_and_precision.items()},
            "Seeds": str(len(result.seed_scores)) if result.manifest.is_random else "–",
            "Verdict": f"{difference.verdict} ({metric.gap(difference.value, '+')})" if difference else "leader",
        }
        if full and any(other.manifest.has_several_models for other in comparison.results):
            row["Ensemble (test)"] = "" if ensemble is None else metric.show(ensemble)
        if full:
            row["Parameters"] = f"{result.manifest.parameters:,}"
            row["MB"] = size(result.megabytes)
        if any(conditions(other) for other in comparison.results):
            row["Notes"] = "; ".join(conditions(result))
        rows.append(row)
    return rows


def text_table(rows: list[Row], form: str = "simple") -> str:
    align = ["right" if column in NUMBER_COLUMNS else "left" for column in rows[0]]
    return tabulate(rows, "keys", form, disable_numparse=True, colalign=align)


def markdown_table(rows: list[Row]) -> str:
    return text_table([{escape(column): escape(cell) for column, cell in row.items()} for row in rows], "pipe")


def escape(text: str) -> str:
    """Makes text plain in Markdown, even the backticks around a setting, since a column's name may have some."""
    return re.sub(r"([\\`*_\[\]<>&|~$@#])", r"\\\1", visible(" ".join(text.split())))


def code(text: str) -> str:
    """Returns a code span. Its fence is longer than any run of backticks in the text, so nothing is interpreted."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if len(fence) > 1 else ""
    return fence + padding + visible(" ".join(text.splitlines())) + padding + fence
