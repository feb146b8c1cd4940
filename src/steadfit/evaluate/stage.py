"""Scores every seed of a run on the validation and test splits, and writes `reports/runs/<run>/`."""

import csv
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from steadfit import paths
from steadfit.bundle.manifest import Manifest, model_hash, read_manifest
from steadfit.bundle.trained import load_classifier
from steadfit.evaluate.inference import answer_split, first_layer, log_probabilities
from steadfit.report import results
from steadfit.report.predictions import prediction_writer
from steadfit.report.run_page import Showcase, pick_examples, run_page
from steadfit.report.scores import Answers, all_scores
from steadfit.report.wording import METRIC_NAMES, count, percent
from steadfit.schema.processed import DatasetInfo
from steadfit.data.store import Store

Scores = dict[str, dict[str, float]]  # by split, then by name


def evaluate(run: str) -> None:
    models, folder = paths.MODELS / run, paths.RUN_REPORTS / run
    manifest = read_manifest(models)
    store = Store(paths.PROCESSED / manifest.settings.dataset)
    info = store.info()
    results.check_same_data(run, manifest, info)
    seeds = [result.seed for result in manifest.seeds]
    classifiers = [load_classifier(models, manifest, seed) for seed in seeds]
    folder.mkdir(parents=True, exist_ok=True)

    val, val_ensemble = answer_split(run, classifiers, store, "val")
    with prediction_writer(folder / results.PREDICTIONS, info.classes, ["seed", "label"], info.identifiers) as write:
        test, test_ensemble = answer_split(run, classifiers, store, "test", _row_writer(write, store, info, seeds))

    by_seed = {str(seed): _scores(info, *answers) for seed, *answers in zip(seeds, val, test, strict=True)}
    metrics: dict[str, Any] = {"parameters": manifest.parameters, **_mean(list(by_seed.values()))}
    if len(seeds) > 1:
        metrics["ensemble"] = _scores(info, val_ensemble, test_ensemble)
    predicted = np.array([answers.predicted for answers in test], dtype=np.int32)
    results.write_json(folder / results.METRICS, metrics)
    np.save(folder / results.PREDICTED, predicted)
    _write_curves(folder / results.CURVES, manifest)

    best = seeds.index(manifest.best_seed)
    shown = pick_examples(test[best])
    probabilities = np.exp(log_probabilities(run, classifiers[best], store.x("test")[shown]))
    showcase = Showcase(test[best], shown, probabilities, first_layer(classifiers[best], manifest.input.shape))
    page = run_page(run, manifest, store, metrics, by_seed, predicted, showcase)
    (folder / results.PAGE).write_text(page, encoding="utf-8", newline="\n")
    # Last, and with the model's hash: it tells `steadfit sync` that the report is whole, and whose it is.
    results.write_json(folder / results.SEEDS, {"model_hash": model_hash(models), "seeds": by_seed})

    val_score, test_score = (percent(metrics[split][manifest.metric]) for split in ("val", "test"))
    name = METRIC_NAMES[manifest.metric]
    print(f"{run}: {name} {test_score} on test, {val_score} on validation, {count(len(seeds), 'seed')}")


def _row_writer(
    write: Callable[..., None], store: Store, info: DatasetInfo, seeds: list[int]
) -> Callable[[slice, np.ndarray], None]:
    """Writes a row of `predictions.csv` for each example and seed of one piece of the test split."""
    names, labels = store.examples("test")["example"], store.y("test")
    identifiers = store.cells("test")[info.identifiers].fillna("") if info.identifiers else None

    def write_piece(piece: slice, probabilities: np.ndarray) -> None:
        examples = names.iloc[piece].tolist()
        cells = [[]] * len(examples) if identifiers is None else identifiers.iloc[piece].to_numpy().tolist()
        for index, label in enumerate(labels[piece]):
            for seed, row in zip(seeds, probabilities[:, index], strict=True):
                write(examples[index], [str(seed), info.classes[label]], cells[index], row)

    return write_piece


def _scores(info: DatasetInfo, val: Answers, test: Answers) -> Scores:
    return {"val": all_scores(val, len(info.classes)), "test": all_scores(test, len(info.classes))}


def _mean(seeds: list[Scores]) -> Scores:
    return {
        split: {name: math.fsum(seed[split][name] for seed in seeds) / len(seeds) for name in first}
        | {"examples": first["examples"]}
        for split, first in seeds[0].items()
    }


def _write_curves(path: Path, manifest: Manifest) -> None:
    curves = manifest.mean_curves()
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(curves[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(curves)
