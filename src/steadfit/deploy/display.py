"""A model's scores and verdicts as Markdown, for a notebook."""

import json
from contextlib import suppress
from pathlib import Path

from steadfit import paths
from steadfit.bundle.loader import model_hash, read_manifest
from steadfit.bundle.manifest import Manifest
from steadfit.metrics import find_metric
from steadfit.tasks.registry import task_of
from steadfit.tracking.pages import of_one_dataset


def model_summary(folder: Path, manifest: Manifest) -> str:
    """With its dataset's part of the project's report, if that is about this very model."""
    from steadfit.report.summary import escape  # which `load` does without

    run, reports = folder.name, folder.parent.parent / paths.REPORTS
    head = f"**{escape(run)}** predicts {task_of(manifest).about}, with the recipe `{manifest.settings['recipe']}`."
    with suppress(OSError, ValueError, LookupError):
        scores = json.loads((reports / "comparison.json").read_bytes())[manifest.dataset]["scores"][run]
        if scores["model_hash"] == model_hash(folder) and read_manifest(folder) == manifest:
            section = of_one_dataset(reports / "summary.md", manifest.dataset).partition("\n")[2].strip()
            return f"{head}\n\n{section}\n\nIts page is {escape(str(reports / 'runs' / run / paths.PAGE))}"
    metric = find_metric(manifest.chosen_by, manifest.task)
    score = metric.show(manifest.kept(manifest.best_seed).val_score)
    return f"{head} Its validation {metric.title} is {score}. No report beside it has its test score."
