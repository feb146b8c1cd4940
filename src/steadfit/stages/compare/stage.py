"""Ranks the runs of each dataset, and writes the index and the summary."""

import os
from contextlib import suppress
from typing import Any

import pandas as pd

from steadfit import paths
from steadfit.data.store import Store
from steadfit.errors import UserError
from steadfit.models.trained.loader import model_hash
from steadfit.models.trained.manifest import MANIFEST
from steadfit.report import summary, wording
from steadfit.report.contents import Comparison, Pair
from steadfit.report.curves import still_improving
from steadfit.report.dataset_page import write_dataset_page
from steadfit.report.files import write_json
from steadfit.report.html import is_unedited
from steadfit.report.index_page import index_page
from steadfit.schema.model import mean_history
from steadfit.schema.run import CompareSettings
from steadfit.stages.compare.ranking import rank

INDEX = paths.REPORTS / paths.PAGE
SUMMARY = paths.REPORTS / "summary.md"

FIGURES = ["epoch", "val_score", "val_loss", "train_loss"]


def compare() -> None:
    comparisons, unfinished = _rank_all(CompareSettings.read(paths.COMPARE_CONFIG))
    _write_report(comparisons, unfinished)
    for comparison in comparisons:
        _note_new_test_set(comparison)
    _print([] if os.environ.get("STEADFIT_NO_TABLE") else comparisons, unfinished)


def print_scores(settings: CompareSettings, older: dict[str, str]) -> None:
    """`older` says why some runs' models are out of date. Those are printed, but kept out of a new report."""
    comparisons, unfinished = _rank_all(settings)
    if unfinished and comparisons:  # DVC skips `compare` when a stage before it fails
        current = [
            entry.model_copy(update={"runs": [run for run in entry.runs if run not in older]})
            for entry in settings.datasets
        ]
        _write_report(_rank_all(CompareSettings(datasets=current))[0], older | unfinished)
        for comparison in comparisons:
            write_dataset_page(comparison.dataset)
    _print(comparisons, unfinished)


def _note_new_test_set(comparison: Comparison) -> None:
    """What was last reported is kept outside the stage's outputs, which DVC deletes before it runs."""
    path, now = paths.last_test_set(comparison.dataset), comparison.info.test_hash
    if path.exists() and path.read_text() != now:
        print(
            f"note: the test examples of {comparison.dataset} differ from those of the last report, "
            "so its scores cannot be compared with these."
        )
    with paths.replacing(path) as partial:
        partial.write_text(now)


def _rank_all(settings: CompareSettings) -> tuple[list[Comparison], dict[str, str]]:
    """The finished runs of each dataset, and why each other run has no score."""
    comparisons, unfinished = [], {}
    for entry in settings.datasets:
        reasons: dict[str, str] = {}
        try:
            comparisons.append(rank(entry, Store(paths.PROCESSED / entry.dataset), reasons))
        except (FileNotFoundError, UserError):
            reasons = dict.fromkeys(entry.runs, f"The dataset {entry.dataset} is not ready. Run `dvc repro`.")
        for run, reason in reasons.items():
            last_outputs = {
                paths.failure("download", entry.dataset): paths.RAW / entry.dataset / paths.LISTING,
                paths.failure("preprocess", entry.dataset): paths.PROCESSED / entry.dataset / "dataset.json",
                paths.failure("train", run): paths.MODELS / run / MANIFEST,
                paths.failure("evaluate", run): paths.RUN_REPORTS / run / paths.SEEDS,
            }
            # DVC's cache may have made good an earlier failure.
            notes = (note for note, output in last_outputs.items() if note.exists() and not output.exists())
            unfinished[run] = next((f"`{path.stem}` failed: {path.read_text('utf-8')}" for path in notes), reason)
    return comparisons, unfinished


def _write_report(comparisons: list[Comparison], unfinished: dict[str, str]) -> None:
    texts = {INDEX: index_page(comparisons, unfinished), SUMMARY: summary.markdown(comparisons, unfinished)}
    datasets = {comparison.dataset for comparison in comparisons}
    for page in list(paths.DATASET_REPORTS.glob(f"*/{paths.PAGE}")):
        if page.parent.name not in datasets and is_unedited(page):  # of a dataset that was removed
            page.unlink()
            with suppress(OSError):
                page.parent.rmdir()
    for path, text in texts.items():
        with paths.replacing(path) as partial:
            partial.write_text(text, encoding="utf-8", newline="\n")
    write_curves(comparisons)
    by_dataset = {comparison.dataset: _as_json(comparison) for comparison in comparisons if comparison.results}
    with paths.replacing(paths.REPORTS / "comparison.json") as partial:
        write_json(partial, by_dataset)


def _print(comparisons: list[Comparison], unfinished: dict[str, str]) -> None:
    if comparisons:
        print(f"\n{summary.terminal(comparisons)}\n\nReport: {INDEX}", flush=True)
    if unfinished:
        raise UserError("Not every run has a score." + "".join(f"\n  {run}: {why}" for run, why in unfinished.items()))


def _as_json(comparison: Comparison) -> dict[str, Any]:
    return {
        "metric": comparison.metric.name,
        "leader": comparison.results[0].run,
        "scores": {
            result.run: {
                "val": result.validation,
                "test": result.test.value,
                "low": result.test.low,
                "high": result.test.high,
                **result.recall_and_precision,
                "at_chance": result.at_chance,
                "still_improving": still_improving(result.manifest),
                "seeds": len(result.seed_scores),
                "model_hash": model_hash(paths.MODELS / result.run),
            }
            for result in comparison.results
        },
        "others": {pair.run.run: _gap(pair) for pair in comparison.against_leader},
        "same_goal": {pair.run.run: {"against": pair.other.run} | _gap(pair) for pair in comparison.same_goal},
        "baselines": {pair.run.run: {"baseline": pair.other.run} | _gap(pair) for pair in comparison.against_baseline},
    }


def _gap(pair: Pair) -> dict[str, Any]:
    figures = {"metric": pair.metric.name, **pair.difference.figures()}
    return figures | ({"advice": advice} if (advice := wording.advice(pair)) else {})


def write_curves(comparisons: list[Comparison]) -> None:
    """A model with no epochs has one row, with an empty `epoch`. `conf/curves.json` draws that as a level line."""
    rows = [
        {"dataset": comparison.dataset, "run": result.run, "metric": result.manifest.metric}
        | point.model_dump()
        | ({} if result.manifest.layers else {"epoch": None})
        for comparison in comparisons
        for result in comparison.results
        for point in mean_history(result.manifest.fits)
    ]
    table = pd.DataFrame(rows, columns=["dataset", "run", "metric", *FIGURES])
    with paths.replacing(paths.REPORTS / paths.CURVES) as partial:
        table.to_csv(partial, index=False, lineterminator="\n")
