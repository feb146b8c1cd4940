"""Ranks the runs of each dataset, and writes the index, the summary and the datasets' pages."""

from contextlib import suppress
from typing import Any

from steadfit import paths
from steadfit.bundle.manifest import model_hash
from steadfit.compare.ranking import rank
from steadfit.data.store import Store
from steadfit.report import summary
from steadfit.report.contents import Comparison, Pair
from steadfit.report.dataset_page import dataset_page
from steadfit.report.files import write_json
from steadfit.report.html import is_own_page
from steadfit.report.index_page import index_page
from steadfit.schema.compare import CompareSettings

INDEX = paths.REPORTS / paths.PAGE


def compare() -> None:
    comparisons = _comparisons()
    stores = {comparison.dataset: Store(paths.PROCESSED / comparison.dataset) for comparison in comparisons}
    texts = {INDEX: index_page(comparisons), paths.REPORTS / "summary.md": summary.markdown(comparisons)}
    texts |= {paths.DATASET_REPORTS / name / paths.PAGE: dataset_page(name, store) for name, store in stores.items()}
    for page in set(paths.DATASET_REPORTS.glob(f"*/{paths.PAGE}")) - set(texts):
        if is_own_page(page):  # of a dataset that was removed
            page.unlink()
            with suppress(OSError):
                page.parent.rmdir()
    for path, text in texts.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8", newline="\n")
    by_dataset = {comparison.dataset: _as_json(comparison) for comparison in comparisons if comparison.results}
    write_json(paths.REPORTS / "comparison.json", by_dataset)
    print_scores(comparisons)


def print_scores(comparisons: list[Comparison] | None = None) -> None:
    print(f"\n{summary.terminal(comparisons or _comparisons())}\n\nReport: {INDEX}")


def _comparisons() -> list[Comparison]:
    entries = CompareSettings.read(paths.COMPARE_CONFIG).datasets
    return [rank(entry, Store(paths.PROCESSED / entry.dataset)) for entry in entries]


def _as_json(comparison: Comparison) -> dict[str, Any]:
    return {
        "metric": comparison.metric,
        "leader": comparison.results[0].run,
        "scores": {
            result.run: {
                "val": result.metrics["val"][comparison.metric],
                "test": result.test.value,
                "low": result.test.low,
                "high": result.test.high,
                "seeds": len(result.seed_scores),
                "model_hash": model_hash(paths.MODELS / result.run),
            }
            for result in comparison.results
        },
        "others": {pair.run.run: _gap(pair) for pair in comparison.against_leader},
        "baselines": {pair.run.run: {"baseline": pair.other.run} | _gap(pair) for pair in comparison.against_baseline},
    }


def _gap(pair: Pair) -> dict[str, Any]:
    gap = pair.difference
    return {"difference": gap.value, "low": gap.low, "high": gap.high, "verdict": gap.verdict}
