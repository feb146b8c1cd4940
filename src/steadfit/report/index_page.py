"""The report's front page: for each dataset, the verdict, then the scores that it rests on."""

import math
from typing import Any

from matplotlib.ticker import MaxNLocator

from steadfit.report import charts
from steadfit.report.contents import Comparison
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
        tick_label=charts.tick_label,
        find_metric=find_metric,
        colour=lambda place: charts.themed(charts.run_colour(place)),
        coloured=len(charts.RUN_COLOURS),
    )


def _figures(comparison: Comparison) -> dict[str, Any]:
    results = comparison.results
    drawn = [value for result in results for value in (result.test.low, result.test.high, *result.seed_scores)]
    ticks = MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(min(drawn), max(drawn))
    lowest, highest = comparison.metric.bounds
    digits = 6 - math.floor(math.log10(ticks[-1] - ticks[0]))  # so that 1.0000000000000002 is within the bounds
    ticks = [round(tick, digits) for tick in ticks]
    ticks = [tick for tick in ticks if lowest <= tick <= highest]
    trained = [result for result in results if result.manifest.layers and not result.manifest.model.members]
    seconds = [result.seconds for result in results]
    sizes = [result.manifest.parameters for result in results]
    several = len(results) > 1
    return {
        "ticks": ticks,
        "at": lambda score: f"{100 * (score - ticks[0]) / (ticks[-1] - ticks[0]):.2f}%",
        "gaps": {pair.run.run: pair.difference for pair in comparison.against_leader},
        "fails": leader_fails(comparison),
        "trained": trained,
        "curves": charts.validation_curves(results) if trained else None,
        "by_time": charts.score_against(comparison, seconds, "seconds to train one seed")
        if several and any(seconds)
        else None,
        "by_size": charts.score_against(comparison, sizes, "parameters") if several and any(sizes) else None,
        "hardware": sorted({result.hardware for result in results if result.hardware}),
    }
