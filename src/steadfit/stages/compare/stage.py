"""Ranks the runs of each dataset, and writes the index and the summary."""

import json
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from steadfit import paths
from steadfit.data.store import Store
from steadfit.errors import UserError
from steadfit.models.trained.loader import model_hash
from steadfit.models.trained.manifest import MANIFEST
from steadfit.report import summary, wording
from steadfit.report.contents import Champion, Comparison, Pair
from steadfit.report.curves import still_improving
from steadfit.report.dataset_page import write_dataset_page
from steadfit.report.files import write_json
from steadfit.report.html import is_unedited
from steadfit.report.index_page import draw_section, index_page
from steadfit.schema.model import mean_history
from steadfit.schema.run import CompareSettings
from steadfit.stages.compare.ranking import rank
from steadfit.stages.compare.relabelling import keep_answers
from steadfit.tracking.champions import saved_champions
from steadfit.tracking.pages import BY_DATASET, BY_DATASET_FORMAT, COMPARISON, INDEX, SUMMARY, comparison_json

FIGURES = ["epoch", "val_score", "val_loss", "train_loss"]


def compare() -> None:
    settings = CompareSettings.read(paths.COMPARE_CONFIG)
    comparisons, unfinished = rank_all(settings)
    _write_report(settings, comparisons, unfinished)
    for comparison in comparisons:
        _note_new_test_set(comparison)
        store = Store(paths.PROCESSED / comparison.dataset)
        for result in comparison.results:
            keep_answers(store, result)
    _print([] if os.environ.get("STEADFIT_NO_TABLE") else comparisons, unfinished)


def name_champion() -> None:
    """Writes the report again after a promotion, if it is complete. DVC does not know of champions."""
    with suppress(UserError):
        settings = CompareSettings.read(paths.COMPARE_CONFIG)
        comparisons, unfinished = rank_all(settings)
        if INDEX.exists() and not unfinished:
            _write_report(settings, comparisons, unfinished)


def print_scores(settings: CompareSettings, older: dict[str, str]) -> None:
    """`older` says why some runs' models are out of date. Those are printed, but kept out of a new report."""
    comparisons, unfinished = rank_all(settings)
    if unfinished and comparisons:  # DVC skips `compare` when a stage before it fails
        current = [
            entry.model_copy(update={"runs": [run for run in entry.runs if run not in older]})
            for entry in settings.datasets
        ]
        _write_report(settings, rank_all(CompareSettings(datasets=current))[0], older | unfinished)
        for comparison in comparisons:
            write_dataset_page(comparison.dataset)
    _print(comparisons, unfinished)


def _note_new_test_set(comparison: Comparison) -> None:
    """Says if the test examples have changed. Their last hash is no output, since DVC deletes those before a stage."""
    path = paths.last_test_set(comparison.dataset)
    now = comparison.info.test_hash
    if path.exists() and path.read_text() != now:
        print(
            f"note: the test examples of {comparison.dataset} differ from those of the last report, "
            "so its scores cannot be compared with these."
        )
    _write(path, now)


def rank_all(settings: CompareSettings) -> tuple[list[Comparison], dict[str, str]]:
    """The finished runs of each dataset, and why each other run has no score."""
    comparisons = []
    champions = {dataset: Champion(*found) for dataset, found in saved_champions().items()}
    unfinished: dict[str, str] = {}
    for entry in settings.datasets:
        reasons: dict[str, str] = {}
        try:
            comparison = rank(entry, Store(paths.PROCESSED / entry.dataset), reasons)
            comparisons.append(replace(comparison, champion=champions.get(entry.dataset)))
        except (FileNotFoundError, UserError):
            reasons = dict.fromkeys(entry.runs, f"The dataset {entry.dataset} is not ready. Run `dvc repro`.")
        unfinished |= {run: _failure(entry.dataset, run) or reason for run, reason in reasons.items()}
    return comparisons, unfinished


def _failure(dataset: str, run: str) -> str | None:
    """Returns the error of the first of the run's stages that failed, unless DVC's cache has restored its output."""
    last_outputs = {
        paths.failure("download", dataset): paths.RAW / dataset / paths.LISTING,
        paths.failure("preprocess", dataset): paths.PROCESSED / dataset / "dataset.json",
        paths.failure("train", run): paths.MODELS / run / MANIFEST,
        paths.failure("evaluate", run): paths.RUN_REPORTS / run / paths.SEEDS,
    }
    for note, output in last_outputs.items():
        if note.exists() and not output.exists():
            return f"`{note.stem}` failed: {note.read_text('utf-8')}"
    return None


def _write_report(settings: CompareSettings, comparisons: list[Comparison], unfinished: dict[str, str]) -> None:
    sections = {comparison.dataset: draw_section(comparison) for comparison in comparisons}
    scores = {comparison.dataset: _as_json(comparison) for comparison in comparisons if comparison.results}
    _remove_pages_of_other_datasets(comparisons)
    _write(INDEX, index_page([*sections.values()], unfinished))
    _write(SUMMARY, summary.markdown(comparisons, unfinished))
    write_curves(comparisons)

    by_dataset = {}  # for MLflow, where an experiment shows only its dataset
    for entry in settings.datasets:
        if entry.dataset in scores:
            comparison, _ = section = sections[entry.dataset]
            by_dataset[entry.dataset] = {
                INDEX.name: index_page([section], {run: unfinished[run] for run in entry.runs if run in unfinished}),
                SUMMARY.name: summary.section(comparison) + "\n",
                COMPARISON.name: comparison_json(entry.dataset, scores[entry.dataset]),
            }
    _write(BY_DATASET, json.dumps({"format": BY_DATASET_FORMAT, "datasets": by_dataset}))
    with paths.replacing(COMPARISON) as partial:
        write_json(partial, scores)


def _remove_pages_of_other_datasets(comparisons: list[Comparison]) -> None:
    datasets = {comparison.dataset for comparison in comparisons}
    for page in list(paths.DATASET_REPORTS.glob(f"*/{paths.PAGE}")):
        if page.parent.name not in datasets and is_unedited(page):
            page.unlink()
            with suppress(OSError):
                page.parent.rmdir()


def _write(path: Path, text: str) -> None:
    with paths.replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="\n")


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
                "megabytes": result.megabytes,
                "description": summary.description(comparison, result),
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
    if advice := wording.advice(pair):
        figures["advice"] = advice
    return figures


def write_curves(comparisons: list[Comparison]) -> None:
    """A model with no epochs has one row, with an empty `epoch`. `conf/curves.json` draws that as a level line."""
    rows = [
        {"dataset": comparison.dataset, "run": result.run, "metric": result.manifest.metric}
        | point.model_dump()
        | ({} if result.manifest.layers else {"epoch": None})
        for comparison in comparisons
        for result in comparison.results
        for point in mean_history(result.manifest.described_fits())
    ]
    table = pd.DataFrame(rows, columns=["dataset", "run", "metric", *FIGURES])
    with paths.replacing(paths.REPORTS / paths.CURVES) as partial:
        table.to_csv(partial, index=False, lineterminator="\n")
