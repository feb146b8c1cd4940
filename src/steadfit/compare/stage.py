"""Ranks the runs of each dataset, and writes the index, the summary and the datasets' pages."""

import shutil
from typing import Any

from steadfit import paths
from steadfit.bundle.manifest import model_hash
from steadfit.compare.ranking import rank
from steadfit.report import results, summary
from steadfit.report.dataset_page import dataset_page
from steadfit.report.index_page import index_page
from steadfit.report.standings import Match, Ranking
from steadfit.schema.compare import CompareSettings
from steadfit.data.store import Store

INDEX = paths.REPORTS / results.PAGE


def compare() -> None:
    rankings = _rankings()
    stores = {ranking.dataset: Store(paths.PROCESSED / ranking.dataset) for ranking in rankings}
    texts = {INDEX: index_page(rankings), paths.REPORTS / "summary.md": summary.markdown(rankings)}
    texts |= {paths.DATASET_REPORTS / name / results.PAGE: dataset_page(name, store) for name, store in stores.items()}
    shutil.rmtree(paths.DATASET_REPORTS, ignore_errors=True)  # a removed dataset leaves the report
    paths.DATASET_REPORTS.mkdir(parents=True, exist_ok=True)
    for path, text in texts.items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, encoding="utf-8", newline="\n")
    comparison = {ranking.dataset: _as_json(ranking) for ranking in rankings if ranking.standings}
    results.write_json(paths.REPORTS / "comparison.json", comparison)
    print_scores(rankings)


def print_scores(rankings: list[Ranking] | None = None) -> None:
    print(f"\n{summary.terminal(rankings or _rankings())}\n\nReport: {INDEX}")


def _rankings() -> list[Ranking]:
    contests = CompareSettings.read(paths.COMPARE_CONFIG).contests
    return [rank(contest, Store(paths.PROCESSED / contest.dataset)) for contest in contests]


def _as_json(ranking: Ranking) -> dict[str, Any]:
    return {
        "metric": ranking.metric,
        "leader": ranking.standings[0].run,
        "scores": {
            standing.run: {
                "val": standing.metrics["val"][ranking.metric],
                "test": standing.test.value,
                "low": standing.test.low,
                "high": standing.test.high,
                "seeds": len(standing.seed_scores),
                "model_hash": model_hash(paths.MODELS / standing.run),
            }
            for standing in ranking.standings
        },
        "others": {match.run.run: _gap(match) for match in ranking.against_leader},
        "baselines": {match.run.run: {"baseline": match.other.run} | _gap(match) for match in ranking.against_baseline},
    }


def _gap(match: Match) -> dict[str, Any]:
    gap = match.difference
    return {"difference": gap.value, "low": gap.low, "high": gap.high, "verdict": gap.verdict}
