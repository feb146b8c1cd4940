"""The scores by subgroup, in the same words on a page, in the terminal and in subgroups.csv."""

import math
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tabulate import tabulate

from steadfit.metrics import Metric
from steadfit.metrics.interface import significant
from steadfit.report.contents import Comparison
from steadfit.report.files import as_text, write_csv
from steadfit.report.wording import capitalised, count
from steadfit.statistics.intervals import Interval
from steadfit.statistics.subgroups import FEWEST, Gap, Subgroup, Subgroups, main_rate, shortfall
from steadfit.tasks.interface import Rate

NAMED = 5  # gaps that get a sentence


class ScoreCell(NamedTuple):
    value: str
    span: str
    verdict: str
    size: int | None = None  # how many values a rate rests on, where those are not the subgroup's examples

    @property
    def text(self) -> str:
        return self.value + (f" of {self.size:,}" if self.size else "") + (f" ({self.span})" if self.span else "")


@dataclass(frozen=True)
class SubgroupReport:
    found: Subgroups

    @property
    def advice(self) -> str:
        worse = failures(self.found.gaps)
        return f"Look into the examples {describe(worse[0])}" if worse else ""

    @property
    def gaps(self) -> list[Gap]:
        return failures(self.found.gaps) or self.found.gaps

    @property
    def sentences(self) -> list[str]:
        gaps = self.gaps
        lines = [f"The model does {gap.verdict} {describe(gap)}" for gap in gaps[:NAMED]]
        if len(gaps) > NAMED:
            lines.append(f"subgroups.csv has {len(gaps) - NAMED:,} more.")
        return lines or ["No subgroup clearly differs from the others. A small one may hide a gap: see its intervals."]

    @property
    def shown_rates(self) -> list[Rate]:
        """Leaves out those of single classes, which would make too wide a table, and one that repeats the metric."""
        return [rate for rate in self.found.rates if rate.part == 1 and rate.name != self.found.metric.name]

    @property
    def head(self) -> list[str]:
        titles = [self.found.metric.title, *(rate.title for rate in self.shown_rates)]
        return [*map(capitalised, titles)]

    @property
    def tables(self) -> dict[str, list[tuple[Subgroup, list[ScoreCell]]]]:
        """Returns a table for each column, those with a gap first, and in each the worst subgroup first.

        The score has a verdict only if the metric is one of the rates.
        """
        metric = self.found.metric
        tables: dict[str, list[tuple[Subgroup, list[ScoreCell]]]] = {gap.column: [] for gap in self.gaps}
        tables |= {row.column: [] for row in self.found.rows}
        for row in sorted(self.found.rows, key=self._concern, reverse=True):
            verdict = next((row.verdict_on(rate) for rate in row.rates if rate.name == metric.name), "unclear")
            rates = [_cell(rate.shown_as, row.rates[rate], row.verdict_on(rate)) for rate in self.shown_rates]
            sizes = (row.counts[rate] for rate in self.shown_rates)
            rates = [
                cell._replace(size=None if size == row.examples else size)
                for cell, size in zip(rates, sizes, strict=True)
            ]
            tables[row.column].append((row, [_cell(metric, row.score, verdict), *rates]))
        return tables

    @property
    def main(self) -> Rate:
        return main_rate(self.found.rates)

    def _concern(self, row: Subgroup) -> tuple[bool, float]:
        """A rate that rests on a handful of examples says little, however bad it is."""
        return row.counts[self.main] >= FEWEST, shortfall(self.main, row.rates[self.main])

    def text(self) -> str:
        blocks = []
        for column, rows in self.tables.items():
            lines = []
            for row, cells in rows:
                scores = [cell.text for cell in cells]
                lines.append([row.value, f"{row.examples:,}", *scores, row.verdict])
            blocks.append(tabulate(lines, [column, "Examples", *self.head, "Verdict"], disable_numparse=True))
        return "\n\n".join([*blocks, "\n".join(self.sentences)])

    def write(self, path: Path) -> None:
        head = ["column", "value", "examples", "score", "low", "high", "verdict"]
        lines = [head + [rate.name + end for rate in self.found.rates for end in ("", "_low", "_high", "_verdict")]]
        lines[0] += [f"{rate.name}_count" for rate in self.found.rates]
        for row in self.found.rows:
            rates = [cell for rate in row.rates for cell in (*_numbers(row.rates[rate]), row.verdict_on(rate))]
            lines.append([row.column, row.value, str(row.examples), *_numbers(row.score), row.verdict, *rates])
            lines[-1] += map(str, row.counts.values())
        write_csv(path, (map(as_text, line) for line in lines))


def leader_fails(comparison: Comparison) -> str:
    """Returns a sentence on the worst gap, if there is one."""
    worse = failures(comparison.gaps)
    if not worse:
        return ""
    text = f"{comparison.results[0].run} does worse {describe(worse[0])}"
    return text if worse[0].rate.is_main else f"No subgroup is clearly worse in {comparison.main_rate}. But {text}"


def failures(gaps: list[Gap]) -> list[Gap]:
    """Returns the first gap of each subgroup that does worse. Every column's first comes before any second."""
    clearest = {(gap.column, gap.value): gap for gap in reversed(gaps) if gap.verdict == "worse"}
    worse = [gap for gap in gaps if clearest.get((gap.column, gap.value)) is gap]
    turns = [sum(other.column == gap.column for other in worse[:place]) for place, gap in enumerate(worse)]
    return [worse[place] for place in np.argsort(turns, kind="stable")]


def describe(gap: Gap) -> str:
    """Returns the end of a sentence, from "where" on."""
    inside, others = (_show(gap.rate.shown_as, value) for value in (gap.inside, gap.others))
    mix = " at the same mix of true answers" if np.ptp(gap.rate.strata) else ""
    where = f'where "{gap.column}" is "{gap.value}"'
    basis = f"of {gap.size:,}" if gap.rate.shown_as.is_share else f"over {count(gap.size, 'example')}"
    return f"{where}: the {gap.rate.title} is {inside} {basis}, against {others} for the others{mix}."


def _show(metric: Metric, value: float) -> str:
    """Shows one digit fewer than `Metric.show` does."""
    if metric.percent:
        return f"{100 * value:.1f}%"
    return significant(value, 3) if metric.relative else f"{value:.3f}"


def _cell(metric: Metric, score: Interval | None, verdict: str) -> ScoreCell:
    if score is None:
        return ScoreCell("–", "", verdict)
    span = metric.span(score) if math.isfinite(score.high - score.low) else ""
    return ScoreCell(_show(metric, score.value), span, verdict)


def _numbers(score: Interval | None) -> list[str]:
    return [f"{value:.6g}" if math.isfinite(value) else "" for value in astuple(score)] if score else ["", "", ""]
