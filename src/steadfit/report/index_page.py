"""The report's front page: for each dataset, the verdict, then the scores that it rests on."""

from typing import Any

from matplotlib.ticker import MaxNLocator

from steadfit.report import charts
from steadfit.report.html import render
from steadfit.report.standings import Ranking


def index_page(rankings: list[Ranking]) -> str:
    sections = [(ranking, _figures(ranking) if ranking.standings else None) for ranking in rankings]
    return render("index.html", sections=sections, colour=charts.run_colour)


def _figures(ranking: Ranking) -> dict[str, Any]:
    standings = ranking.standings
    drawn = [
        value for standing in standings for value in (standing.test.low, standing.test.high, *standing.seed_scores)
    ]
    ticks = MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(min(drawn), max(drawn))
    ticks = [round(tick, 6) for tick in ticks if 0 <= round(tick, 6) <= 1]
    seconds = [standing.seconds for standing in standings]
    sizes = [standing.manifest.parameters for standing in standings]
    several = len(standings) > 1
    return {
        "ticks": ticks,
        "at": lambda score: f"{100 * (score - ticks[0]) / (ticks[-1] - ticks[0]):.2f}%",
        "gaps": {match.run.run: match.difference for match in ranking.against_leader},
        "curves": charts.validation_curves(standings),
        "by_time": charts.score_against(standings, seconds, "seconds to train one seed")
        if several and any(seconds)
        else None,
        "by_size": charts.score_against(standings, sizes, "parameters") if several and any(sizes) else None,
        "hardware": sorted(
            {standing.times.environment.get("hardware", "") for standing in standings if standing.times} - {""}
        ),
    }
