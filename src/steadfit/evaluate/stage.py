"""Saves every seed's probabilities for the held-out examples, and derives `reports/runs/<run>/` from them."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from steadfit import paths
from steadfit.bundle.manifest import Manifest, model_hash, read_manifest
from steadfit.bundle.predictor import Predictor
from steadfit.data.store import Store
from steadfit.evaluate.details import seed_details
from steadfit.evaluate.suspects import find_suspects
from steadfit.report.contents import RunResult
from steadfit.report.curves import diagnose
from steadfit.report.files import prediction_writer, write_importance, write_json, write_suspects
from steadfit.report.run_page import run_page
from steadfit.report.wording import count, decision, metric_name, show
from steadfit.schema.model import mean_history
from steadfit.schema.processed import SplitName
from steadfit.statistics.intervals import TestSet
from steadfit.statistics.scores import all_scores
from steadfit.statistics.verdicts import is_at_chance

HELD_OUT: tuple[SplitName, ...] = ("val", "test")
CHUNK = 1024  # examples that are read at once

Scores = dict[str, dict[str, float]]  # by split, then by name


def evaluate(run: str) -> None:
    bundle, folder = paths.MODELS / run, paths.RUN_REPORTS / run
    manifest = read_manifest(bundle)
    store = Store(paths.PROCESSED / manifest.dataset)
    manifest.check_data(run, store.info)
    seeds = manifest.seeds
    answers = len(seeds) * sum(len(store.held_out(split)[0]) for split in HELD_OUT)
    predictors = Predictor(bundle, cache=paths.FEATURES, examples=answers).each_seed()
    log_probs = {split: _save_log_probabilities(run, predictors, store, split) for split in HELD_OUT}

    offsets = np.array([[fold.offsets for fold in predictor.folds] for predictor in predictors])
    by_seed, test_classes = {}, []
    for index, seed in enumerate(seeds):
        by_seed[str(seed)], own = _scores(
            store, manifest, {split: log_probs[split][index] for split in HELD_OUT}, offsets[index]
        )
        test_classes.append(own)
    metrics: dict[str, Any] = {"parameters": manifest.parameters, **_mean(list(by_seed.values()))}
    if len(seeds) > 1:
        together = {split: np.logaddexp.reduce(log_probs[split]) - math.log(len(seeds)) for split in HELD_OUT}
        metrics["ensemble"], _ = _scores(store, manifest, together, offsets.mean(0))
    write_json(folder / paths.METRICS, metrics)
    np.save(folder / paths.PREDICTED, predicted := np.array(test_classes, np.int32))
    _write_predictions(folder / paths.PREDICTIONS, manifest, store, log_probs["test"], predicted)
    curves = pd.DataFrame(point.model_dump() for point in mean_history(manifest.fits))
    curves.to_csv(folder / paths.CURVES, index=False, lineterminator="\n")

    test_set, best = TestSet.of(store, measure := manifest.measure), seeds.index(manifest.best_seed)
    scored = test_set.score(predicted, log_probs["test"])
    at_chance = is_at_chance(test_set, scored, store.info, log_probs["test"])
    figures = test_set.interval(scored), scored.by_seed.tolist(), at_chance
    result = RunResult(run, manifest, metrics, metrics["val"][measure], *figures)
    details = seed_details(
        store, {split: log_probs[split][best] for split in HELD_OUT}, predicted[best], predictors[best]
    )
    write_importance(folder / paths.IMPORTANCE, details.importance)
    suspects = find_suspects(store, log_probs, predictors[best].training_answers)
    write_suspects(folder / paths.SUSPECTS, suspects.ranked, store.examples["example"], manifest.classes)
    page = run_page(result, by_seed, test_set.summary(store.info), details, suspects, diagnose(manifest), store)
    (folder / paths.PAGE).write_text(page, encoding="utf-8", newline="\n")
    # Last, and with the model's hash: it tells other commands that the report is complete, and which model it scores.
    write_json(folder / paths.SEEDS, {"model_hash": model_hash(bundle), "seeds": by_seed, "metrics": metrics})

    val, test = (show(measure, metrics[split][measure]) for split in HELD_OUT)
    print(f"{run}: {metric_name(measure)} {test} on test, {val} on validation, {count(len(seeds), 'seed')}")
    if details.two_classes and manifest.fits[0].threshold:
        print(decision(manifest, details.two_classes))


def _save_log_probabilities(run: str, predictors: list[Predictor], store: Store, split: SplitName) -> np.ndarray:
    """(seeds, examples, classes). Each example is answered by the fold that held it out."""
    rows, folds = store.held_out(split)
    log_probs = np.empty((len(rows), len(store.info.classes)), "<f4")
    path = paths.log_probabilities(run, split)
    with paths.replacing(path) as partial, partial.open("wb") as file:  # seed by seed, to spare memory
        header = {"descr": "<f4", "fortran_order": False, "shape": (len(predictors), *log_probs.shape)}
        np.lib.format.write_array_header_1_0(file, header)
        for predictor in predictors:
            for fold, model in enumerate(predictor.folds):
                own = np.flatnonzero(folds == fold)
                for part in np.split(own, range(CHUNK, len(own), CHUNK)):
                    log_probs[part] = model.log_probabilities(store.x.take(rows[part], axis=0))
            file.write(log_probs.data)
    return np.asarray(np.load(path, mmap_mode="r"))


def _scores(
    store: Store, manifest: Manifest, log_probs: dict[SplitName, np.ndarray], offsets: np.ndarray
) -> tuple[Scores, np.ndarray]:
    """One model's scores, and its classes for the test examples. Each fold decides with its own `offsets`."""
    scores: Scores = {}
    for split in HELD_OUT:
        rows, folds = store.held_out(split)
        predicted = (log_probs[split] + offsets[folds] if offsets.any() else log_probs[split]).argmax(1)
        scores[split] = all_scores(store.y[rows], log_probs[split], predicted, manifest.measure, store.info.positive)
    return scores, predicted


def _write_predictions(
    path: Path, manifest: Manifest, store: Store, log_probs: np.ndarray, predicted: np.ndarray
) -> None:
    rows, folds = store.held_out("test")
    known = ["seed", "fold", "label"] if store.info.folds > 1 else ["seed", "label"]
    names, identifiers = store.examples["example"].take(rows).tolist(), store.info.identifiers
    cells = store.cells[identifiers].take(rows).to_numpy().tolist() if identifiers else [[]] * len(rows)
    seeds = manifest.seeds
    with prediction_writer(path, manifest.classes, known, identifiers) as write:
        for index, row in enumerate(rows):
            for seed, probabilities, top in zip(
                seeds, np.exp(log_probs[:, index], dtype=float), predicted[:, index], strict=True
            ):
                values = {"seed": str(seed), "fold": str(folds[index]), "label": manifest.classes[store.y[row]]}
                write(names[index], [values[key] for key in known], cells[index], probabilities, top)


def _mean(seeds: list[Scores]) -> Scores:
    return {
        split: {name: math.fsum(seed[split][name] for seed in seeds) / len(seeds) for name in first}
        | {"examples": first["examples"]}
        for split, first in seeds[0].items()
    }
