"""The report's front page: for each dataset, the verdict, then the scores that it rests on."""

import math
from typing import Any

from matplotlib.ticker import MaxNLocator

from steadfit.report import drawing
from steadfit.report.comparison_charts import runs_scale, score_against, validation_curves
from steadfit.report.contents import Comparison, RunResult
from steadfit.report.grid import GridReport
from steadfit.report.html import render
from steadfit.report.subgroups import leader_fails
from steadfit.tasks.registry import find_metric

Section = tuple[Comparison, dict[str, Any] | None]  # with its axis and charts, if any run has a score


def draw_section(comparison: Comparison) -> Section:
    return comparison, _figures(comparison) if comparison.results else None


def index_page(sections: list[Section], unfinished: dict[str, str]) -> str:
    return render(
        "index.html",
        sections=sections,
        unfinished=unfinished,
        tick_label=drawing.tick_label,
        find_metric=find_metric,
        colour=drawing.page_colour,
        coloured=len(drawing.RUN_COLOURS),
    )


def _figures(comparison: Comparison) -> dict[str, Any]:
    results, scale = comparison.results, runs_scale(comparison)
    on_scale = [result for result in results if scale.holds(result.test)]
    drawn = [value for result in on_scale for value in (result.test.low, result.test.high, *result.seed_scores)]
    ticks = MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(min(drawn), max(drawn))
    lowest, highest = comparison.metric.bounds
    digits = 6 - math.floor(math.log10(ticks[-1] - ticks[0]))  # so that 1.0000000000000002 is within the bounds
    ticks = [round(tick, digits) for tick in ticks]
    ticks = [tick for tick in ticks if lowest <= tick <= highest]
    return {
        "ticks": ticks,
        "at": lambda score: f"{100 * (score - ticks[0]) / (ticks[-1] - ticks[0]):.2f}%",
        "scale": scale,
        "gaps": {pair.run.run: pair.difference for pair in comparison.against_leader},
        "fails": leader_fails(comparison),
        "grids": GridReport.all_of(comparison),
        "trained": _with_curves(comparison),
        "charts": comparison_charts(comparison),
        "hardware": sorted({result.hardware for result in results if result.hardware}),
    }


def comparison_charts(comparison: Comparison) -> dict[str, drawing.Chart]:
    """Returns those that the runs have something to show in."""
    results = comparison.results
    charts = {"curves": validation_curves(comparison)} if _with_curves(comparison) else {}
    seconds, sizes = [result.seconds for result in results], [result.megabytes for result in results]
    if len(results) > 1 and any(seconds):
        charts["time"] = score_against(comparison, seconds, "seconds to train one seed")
    if len(results) > 1 and any(sizes):
        charts["size"] = score_against(comparison, sizes, "megabytes")
    return charts


def _with_curves(comparison: Comparison) -> list[RunResult]:
    return [result for result in comparison.results if result.manifest.layers and not result.manifest.model.members]
