"""Saves every seed's outputs for the held-out examples, and derives `reports/runs/<run>/` from them."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from steadfit import paths
from steadfit.data.store import Store
from steadfit.inputs.batch import chunks
from steadfit.models.trained.loader import model_hash, read_manifest
from steadfit.models.trained.predictor import Predictor
from steadfit.report.contents import RunResult
from steadfit.report.files import write_answers, write_json
from steadfit.report.run_page import run_page
from steadfit.report.wording import count, decision, intervals_held
from steadfit.schema.model import mean_history
from steadfit.schema.processed import SplitName
from steadfit.stages.evaluate.best_seed import BestSeed
from steadfit.stages.evaluate.sections import SECTIONS
from steadfit.statistics.intervals import TestSet
from steadfit.statistics.verdicts import is_at_chance

HELD_OUT: tuple[SplitName, ...] = ("val", "test")
CHUNK = 4096  # examples that are read at once

Scores = dict[str, dict[str, float]]  # by split, then by name


def evaluate(run: str) -> None:
    bundle, folder = paths.MODELS / run, paths.RUN_REPORTS / run
    manifest = read_manifest(bundle)
    store, seeds, measure = Store(paths.PROCESSED / manifest.dataset), manifest.seeds, manifest.measure
    manifest.check_data(run, store.info)
    answers = len(seeds) * sum(len(store.held_out(split)[0]) for split in HELD_OUT)
    predictors = Predictor(bundle, cache=paths.FEATURES, examples=answers).each_seed()
    task, outputs = predictors[0].task, {split: _save_outputs(run, predictors, store, split) for split in HELD_OUT}
    decisions = np.array([[fold.decision for fold in predictor.folds] for predictor in predictors])

    def scores(by_split: dict[SplitName, np.ndarray], by_fold: np.ndarray) -> tuple[Scores, np.ndarray]:
        """Of one model, with its answers for the test examples. Each fold decides for the examples it held out."""
        found: Scores = {}
        for split, own in by_split.items():
            rows, folds = store.held_out(split)
            predictions = task.predictions(store.y[rows], own, by_fold[folds] if by_fold.any() else by_fold[0])
            found[split] = task.scores(predictions, measure)
        return found, predictions.predicted

    each = [scores({split: outputs[split][seed] for split in HELD_OUT}, own) for seed, own in enumerate(decisions)]
    by_seed = {str(seed): own for seed, (own, _) in zip(seeds, each, strict=True)}
    metrics: dict[str, Any] = {"parameters": manifest.parameters, **_mean(list(by_seed.values()))}
    if len(seeds) > 1:
        metrics["ensemble"], _ = scores({split: task.combine(outputs[split]) for split in HELD_OUT}, decisions.mean(0))
    write_json(folder / paths.METRICS, metrics)
    predicted = np.array([own for _, own in each], np.int32 if task.is_single_label else None)
    np.save(folder / paths.PREDICTED, predicted)
    _write_predictions(folder / paths.PREDICTIONS, predictors[0], store, outputs["test"], predicted)
    curves = pd.DataFrame(point.model_dump() for point in mean_history(manifest.fits))
    curves.to_csv(folder / paths.CURVES, index=False, lineterminator="\n")

    test_set, best = TestSet.of(store, measure), seeds.index(manifest.best_seed)
    scored, summary = test_set.score(predicted, outputs["test"]), test_set.summary(store.info)
    at_chance = is_at_chance(test_set, scored, summary.constant, outputs["test"])
    figures = metrics["val"][measure.name], test_set.interval(scored), scored.by_seed.tolist(), at_chance
    details = BestSeed(predictors[best], store, outputs, best, predicted[best], folder)
    sections = {name: SECTIONS[name](details) for name in task.sections}
    first_layer = predictors[best].folds[0].model.first_layer()
    page = run_page(RunResult(run, manifest, metrics, *figures), by_seed, summary, sections, first_layer, store)
    (folder / paths.PAGE).write_text(page, encoding="utf-8", newline="\n")
    # Last, and with the model's hash: it tells other commands that the report is complete, and which model it scores.
    write_json(folder / paths.SEEDS, {"model_hash": model_hash(bundle), "seeds": by_seed, "metrics": metrics})

    val, test = (measure.show(metrics[split][measure.name]) for split in HELD_OUT)
    print(f"{run}: {measure.title} {test} on test, {val} on validation, {count(len(seeds), 'seed')}")
    if held := sections.get("intervals"):
        print(intervals_held(manifest, held))
    if manifest.goal and (found := sections.get("decision")):
        print(decision(manifest, found))


def _save_outputs(run: str, predictors: list[Predictor], store: Store, split: SplitName) -> np.ndarray:
    """(seeds, examples, width). Each example is answered by the fold that held it out."""
    rows, folds = store.held_out(split)
    outputs = np.empty((len(rows), predictors[0].task.answer_width), predictors[0].task.dtype)
    path = paths.log_probabilities(run, split)
    with paths.replacing(path) as partial, partial.open("wb") as file:  # seed by seed, to spare memory
        header = {"descr": outputs.dtype.str, "fortran_order": False, "shape": (len(predictors), *outputs.shape)}
        np.lib.format.write_array_header_1_0(file, header)
        for predictor in predictors:
            is_new = predictor.manifest.is_random or predictor is predictors[0]
            for fold, model in enumerate(predictor.folds if is_new else []):
                own, model = np.flatnonzero(folds == fold), model.for_split(split)
                for part in np.split(own, range(CHUNK, len(own), CHUNK)):
                    outputs[part] = model.outputs(store.x.take(rows[part], axis=0))
            file.write(outputs.data)
    return np.asarray(np.load(path, mmap_mode="r"))


def _write_predictions(
    path: Path, predictor: Predictor, store: Store, outputs: np.ndarray, predicted: np.ndarray
) -> None:
    """A line for each test example and seed."""
    (rows, folds), task, seeds = store.held_out("test"), predictor.task, predictor.manifest.seeds

    def lines(part: slice) -> tuple[dict[str, Any], dict[str, np.ndarray], pd.DataFrame]:
        each = rows[part].repeat(len(seeds))
        known = {"example": store.examples["example"].take(each), "seed": np.tile(seeds, len(rows[part]))}
        known |= {"fold": folds[part].repeat(len(seeds))} if store.info.folds > 1 else {}
        values = task.values(outputs[:, part].swapaxes(0, 1).reshape(len(each), -1))
        answers = predicted[:, part].swapaxes(0, 1).reshape(len(each), *predicted.shape[2:])
        carried = store.cells[store.info.identifiers].take(each) if store.info.identifiers else pd.DataFrame()
        return known | {"label": task.shown(store.y[each])}, task.columns(values, answers), carried

    write_answers(path, map(lines, chunks(len(rows), len(seeds) * task.answer_width, 2**19)))


def _mean(seeds: list[Scores]) -> Scores:
    return {
        split: {name: math.fsum(seed[split][name] for seed in seeds) / len(seeds) for name in first}
        | {"examples": first["examples"]}
        for split, first in seeds[0].items()
    }
