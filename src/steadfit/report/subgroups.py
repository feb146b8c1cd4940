"""The scores by subgroup, in the same words on a page, in the terminal and in subgroups.csv."""

import csv
import math
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tabulate import tabulate

from steadfit.metrics import Metric
from steadfit.metrics.interface import significant
from steadfit.report.contents import Comparison
from steadfit.report.files import as_text
from steadfit.statistics.intervals import Interval
from steadfit.statistics.subgroups import Gap, Subgroup, Subgroups
from steadfit.tasks.interface import Rate

NAMED = 5  # gaps


class Cell(NamedTuple):
    value: str
    span: str
    verdict: str


@dataclass(frozen=True)
class SubgroupReport:
    found: Subgroups

    @property
    def advice(self) -> str:
        worse = failures(self.found.gaps)
        return f"Look into the examples {describe(worse[0])}" if worse else ""

    @property
    def sentences(self) -> list[str]:
        gaps = failures(self.found.gaps) or self.found.gaps
        lines = [f"The model does {gap.verdict} {describe(gap)}" for gap in gaps[:NAMED]]
        lines += [f"subgroups.csv has {len(gaps) - NAMED:,} more."] * (len(gaps) > NAMED)
        return lines or ["No subgroup clearly differs from the others. A small one may hide a gap: see its intervals."]

    @property
    def head(self) -> list[str]:
        titles = [self.found.metric.title, *(rate.title for rate in self.found.rates if self._is_shown(rate))]
        return [title[0].upper() + title[1:] for title in titles]

    @property
    def tables(self) -> dict[str, list[tuple[Subgroup, list[Cell]]]]:
        """By column."""
        tables: dict[str, list[tuple[Subgroup, list[Cell]]]] = {}
        for row in self.found.rows:
            metric = self.found.metric
            same = (row.verdict_on(rate) for rate in row.rates if rate.name == metric.name)
            cells = [_cell(metric, row.score, next(same, "unclear"))] + [
                _cell(rate.shown_as, own, row.verdict_on(rate))
                for rate, own in row.rates.items()
                if self._is_shown(rate)
            ]
            tables.setdefault(row.column, []).append((row, cells))
        return tables

    def _is_shown(self, rate: Rate) -> bool:
        """Those of single classes would make too wide a table."""
        return rate.weight == 1 and rate.name != self.found.metric.name

    def text(self) -> str:
        blocks = []
        for column, rows in self.tables.items():
            lines = [
                [row.value, f"{row.examples:,}", *(f"{a} ({b})" if b else a for a, b, _ in cells), row.verdict]
                for row, cells in rows
            ]
            blocks.append(tabulate(lines, [column, "Examples", *self.head, "Verdict"], disable_numparse=True))
        return "\n\n".join([*blocks, "\n".join(self.sentences)])

    def write(self, path: Path) -> None:
        head = ["column", "value", "examples", "score", "low", "high", "verdict"]
        lines = [head + [rate.name + end for rate in self.found.rates for end in ("", "_low", "_high", "_verdict")]]
        for row in self.found.rows:
            further = [cell for rate, own in row.rates.items() for cell in (*_numbers(own), row.verdict_on(rate))]
            lines.append([row.column, row.value, str(row.examples), *_numbers(row.score), row.verdict, *further])
        with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
            csv.writer(file).writerows(map(as_text, line) for line in lines)


def leader_fails(comparison: Comparison) -> str:
    """A sentence on the clearest gap, if there is one."""
    worse = failures(comparison.gaps)
    return f"{comparison.results[0].run} does worse {describe(worse[0])}" if worse else ""


def failures(gaps: list[Gap]) -> list[Gap]:
    """The clearest gap of each subgroup that does worse. Each column's first comes before any column's second."""
    clearest = {(gap.column, gap.value): gap for gap in reversed(gaps) if gap.verdict == "worse"}
    worse = [gap for gap in gaps if clearest.get((gap.column, gap.value)) is gap]
    turns = [sum(other.column == gap.column for other in worse[:place]) for place, gap in enumerate(worse)]
    return [worse[place] for place in np.argsort(turns, kind="stable")]


def describe(gap: Gap) -> str:
    """The end of a sentence, from "where" on."""
    own, others = (_show(gap.rate.shown_as, value) for value in (gap.inside, gap.others))
    mix = " at the same mix of true answers" * bool(np.ptp(gap.rate.strata))
    where = f'where "{gap.column}" is "{gap.value}"'
    return f"{where}: the {gap.rate.title} is {own}, against {others} for the others{mix}."


def _show(metric: Metric, value: float) -> str:
    return f"{100 * value:.1f}%" if metric.percent else significant(value, 3) if metric.relative else f"{value:.3f}"


def _cell(metric: Metric, own: Interval | None, verdict: str) -> Cell:
    if own is None:
        return Cell("–", "", verdict)
    return Cell(_show(metric, own.value), metric.span(own) if math.isfinite(own.high - own.low) else "", verdict)


def _numbers(own: Interval | None) -> list[str]:
    return [f"{value:.6g}" if math.isfinite(value) else "" for value in (astuple(own) if own else [math.nan] * 3)]
