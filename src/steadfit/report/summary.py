"""The comparison as text: Markdown for a pull request, and a few lines for the terminal."""

import re

from tabulate import tabulate

from steadfit.report.standings import Ranking
from steadfit.report.wording import basis, conditions, headline, percent, points, span, verdict


def markdown(rankings: list[Ranking]) -> str:
    blocks = ["# Results"]
    for ranking in rankings:
        blocks += [f"## {_escape(ranking.dataset)}", f"**{_escape(headline(ranking))}**"]
        if not ranking.standings:
            continue
        commonest, score = ranking.majority
        blocks.append(_table(ranking, full=True))
        blocks.append(f"Scores are {basis(ranking)}. Always answering {_code(commonest)} scores {percent(score)}.")
        blocks.append("\n".join(f"- {_escape(verdict(match))}" for match in ranking.matches))
        for finding in ranking.cautions:
            fix = f" Add to the dataset's entry: {_code(finding.fix)}" if finding.fix else ""
            blocks.append(f"> **Caution.** {_escape(finding.message)}{fix}")
    return "\n\n".join(filter(None, blocks)) + "\n"


def terminal(rankings: list[Ranking]) -> str:
    blocks = []
    for ranking in rankings:
        if ranking.standings:
            lines = [f"{ranking.dataset}: {basis(ranking)}", _table(ranking, full=False)]
            lines += [verdict(match) for match in ranking.matches]
            lines += [f"Caution: {finding.message}" for finding in ranking.cautions]
            blocks.append("\n".join(lines))
    return "\n\n".join(blocks)


def _table(ranking: Ranking, full: bool) -> str:
    gaps = {match.run.run: match.difference for match in ranking.against_leader}
    rows = []
    for standing in ranking.standings:
        gap, ensemble = gaps.get(standing.run), standing.metrics.get("ensemble")
        row = {
            "Run": _escape(standing.run) if full else standing.run,
            "Validation": percent(standing.metrics["val"][ranking.metric]),
            "Test": percent(standing.test.value),
            "95% interval": span(standing.test),
            "Seeds": str(len(standing.seed_scores)),
            "Verdict": f"{gap.verdict} ({points(gap.value, '+')})" if gap else "leader",
        }
        if full:
            row["Ensemble"] = percent(ensemble["test"][ranking.metric]) if ensemble else ""
            row["Parameters"] = f"{standing.manifest.parameters:,}"
        if any(conditions(other.manifest) for other in ranking.standings):
            row["Notes"] = "; ".join(conditions(standing.manifest))
        rows.append(row)
    align = ["left" if column in ("Run", "Verdict", "Notes") else "right" for column in rows[0]]
    return tabulate(rows, "keys", "pipe" if full else "simple", disable_numparse=True, colalign=align)


def _escape(text: str) -> str:
    """Backticks are escaped too, since those around a setting cannot be told from those in a column's name."""
    return re.sub(r"([\\`*_\[\]<>&|~$@#])", r"\\\1", " ".join(text.split()))


def _code(text: str) -> str:
    """Nothing is interpreted in a code span, as long as its fence is longer than any run of backticks in it."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if len(fence) > 1 else ""
    return fence + padding + " ".join(text.splitlines()) + padding + fence
