"""Saves every seed's outputs for the held-out examples, and derives `reports/runs/<run>/` from them."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from steadfit import paths
from steadfit.data.store import Store
from steadfit.inputs.batch import chunks
from steadfit.metrics import Metric, Predictions
from steadfit.models.trained.cost import answer_times, megabytes
from steadfit.models.trained.loader import model_hash, read_manifest
from steadfit.models.trained.predictor import Predictor
from steadfit.report.contents import RunResult
from steadfit.report.diagnosis import diagnose
from steadfit.report.files import Lines, as_text, with_weights, write_answers, write_json, write_layers
from steadfit.report.grid import GridReport, write_grid
from steadfit.report.plain_words import in_plain_words
from steadfit.report.run_page import run_page
from steadfit.report.wording import decision, intervals_held, seeds_used
from steadfit.schema.model import layer_curves, mean_history
from steadfit.schema.processed import HELD_OUT, SplitName
from steadfit.stages.evaluate.grid import score_grid
from steadfit.stages.evaluate.sections import SECTIONS, BestSeed
from steadfit.statistics.intervals import TestSet
from steadfit.statistics.verdicts import is_at_chance
from steadfit.tasks.interface import Task
from steadfit.tasks.registry import stored_targets
from steadfit.weighting import weights_of

Scores = dict[str, dict[str, float]]  # by split, then by name


def evaluate(run: str) -> None:
    model_folder, folder = paths.MODELS / run, paths.RUN_REPORTS / run
    manifest = read_manifest(model_folder)
    seeds, measure = manifest.seeds, manifest.measure
    store = Store(paths.PROCESSED / manifest.dataset)
    manifest.check_data(run, store.info)
    answers = len(seeds) * sum(len(store.held_out(split)[0]) for split in HELD_OUT)
    predictors = Predictor(model_folder, cache=paths.FEATURES, examples=answers, as_scored=True).each_seed()
    task = predictors[0].task
    outputs = {split: _save_outputs(run, predictors, store, split) for split in HELD_OUT}
    decisions = np.array([[fold.decision for fold in predictor.folds] for predictor in predictors])

    by_seed, test_answers = {}, []
    for place, seed in enumerate(seeds):
        of_seed = {split: outputs[split][place] for split in HELD_OUT}
        by_seed[str(seed)], on_test = _score(task, measure, store, of_seed, decisions[place])
        test_answers.append(on_test)
    metrics: dict[str, Any] = {"parameters": manifest.parameters, "megabytes": _measure_cost(run, store)}
    metrics |= _mean(list(by_seed.values()))
    if len(seeds) > 1:
        combined = {split: task.combine(outputs[split]) for split in HELD_OUT}
        metrics["ensemble"], _ = _score(task, measure, store, combined, decisions.mean(0))
    write_json(folder / paths.METRICS, metrics)
    predicted = np.array([seed.predicted for seed in test_answers], np.int32 if task.is_single_label else None)
    np.save(folder / paths.PREDICTED, predicted)
    _write_predictions(folder / paths.PREDICTIONS, predictors[0], store, outputs["test"], predicted)
    curves = pd.DataFrame(point.figures() for point in mean_history(manifest.described_fits())).rename(columns=as_text)
    curves.to_csv(folder / paths.CURVES, index=False, lineterminator="\n")
    write_layers(folder / paths.LAYERS, layer_curves(manifest.described_fits()))

    test_set = TestSet.of(store, measure)
    scored = test_set.score(predicted, outputs["test"])
    summary = test_set.summary(store.info)
    grid = score_grid(run, manifest.grid, store, test_set) if manifest.grid else None
    at_chance = is_at_chance(test_set, scored, summary.constant, outputs["test"])
    train = stored_targets(store, store.rows("train"))
    result = RunResult(
        run,
        manifest,
        metrics,
        validation=metrics["val"][measure.name],
        test=test_set.interval(scored),
        seed_scores=scored.by_seed.tolist(),
        at_chance=at_chance,
        grid=grid,
        in_words=in_plain_words(manifest, test_answers, summary.constant, train, at_chance),
    )
    grid_report = GridReport(result, summary) if grid else None
    write_grid(folder, grid_report)
    best = seeds.index(manifest.best_seed)
    best_seed = BestSeed(predictors[best], store, outputs, best, test_set.targets, predicted[best], folder)
    sections = {name: SECTIONS[name](best_seed) for name in task.sections}
    first_layer = predictors[best].folds[0].model.first_layer()
    page = run_page(result, by_seed, summary, sections, first_layer, store, grid_report)
    (folder / paths.PAGE).write_text(page, encoding="utf-8", newline="\n")
    # Last, and with the model's hash: it tells other commands that the report is complete, and which model it scores.
    scores = {"model_hash": model_hash(model_folder), "seeds": by_seed, "metrics": metrics, "in_words": result.in_words}
    write_json(folder / paths.SEEDS, scores | ({"grid": grid.model_dump(mode="json")} if grid else {}))

    val, test = (measure.show(metrics[split][measure.name]) for split in HELD_OUT)
    print(f"{run}: {measure.title} {test} on test, {val} on validation, {seeds_used(manifest)}")
    if diagnosis := diagnose(manifest):
        print(diagnosis)
    if held := sections.get("intervals"):
        print(intervals_held(manifest, held))
    if manifest.goal and sections.get("decision"):
        print(decision(manifest, sections["decision"]))


def _measure_cost(run: str, store: Store) -> float:
    """Returns the megabytes of the model that ships. Its times differ on every run, so they go into a file apart."""
    shipped = Predictor(paths.MODELS / run)
    answer_times(shipped, store.x).write(paths.answer_times(run))
    return megabytes(shipped)


def _save_outputs(run: str, predictors: list[Predictor], store: Store, split: SplitName) -> np.ndarray:
    """Returns (seeds, examples, width)."""
    path, outputs = paths.log_probabilities(run, split), predictors[0].held_out(store, split)
    with paths.replacing(path) as partial, partial.open("wb") as file:  # seed by seed, to spare memory
        header = {"descr": outputs.dtype.str, "fortran_order": False, "shape": (len(predictors), *outputs.shape)}
        np.lib.format.write_array_header_1_0(file, header)
        file.write(outputs.data)
        for predictor in predictors[1:]:
            if predictor.manifest.is_random:  # else the first seed's outputs are repeated
                del outputs
                outputs = predictor.held_out(store, split)
            file.write(outputs.data)
    return np.asarray(np.load(path, mmap_mode="r"))


def _score(
    task: Task, measure: Metric, store: Store, outputs: dict[SplitName, np.ndarray], decisions: np.ndarray
) -> tuple[Scores, Predictions]:
    """Returns one model's scores, and its test answers. Each fold's decision applies to the examples it held out."""
    predictions = {}
    for split in HELD_OUT:
        rows, folds = store.held_out(split)
        each = decisions[folds] if decisions.any() else decisions[0]  # all zeros need no copy for each example
        predictions[split] = task.predictions(stored_targets(store, rows), outputs[split], each)
    return {split: task.scores(predictions[split], measure) for split in HELD_OUT}, predictions["test"]


def _mean(seeds: list[Scores]) -> Scores:
    return {
        split: {name: math.fsum(seed[split][name] for seed in seeds) / len(seeds) for name in first}
        | {"examples": first["examples"]}
        for split, first in seeds[0].items()
    }


def _write_predictions(
    path: Path, predictor: Predictor, store: Store, outputs: np.ndarray, predicted: np.ndarray
) -> None:
    """Writes a line for each test example and seed."""
    task, seeds = predictor.task, predictor.manifest.seeds
    rows, folds = store.held_out("test")

    def lines(part: slice) -> Lines:
        each = rows[part].repeat(len(seeds))
        known = {"example": store.examples["example"].take(each), "seed": np.tile(seeds, len(rows[part]))}
        if store.info.folds > 1:
            known["fold"] = folds[part].repeat(len(seeds))
        values = task.values(outputs[:, part].swapaxes(0, 1).reshape(len(each), -1))
        answers = predicted[:, part].swapaxes(0, 1).reshape(len(each), *predicted.shape[2:])
        carried = store.cells[store.info.identifiers].take(each) if store.info.identifiers else pd.DataFrame()
        carried = with_weights(carried, store.info.labelling.weight, weights_of(store.weights, each))
        return known | {"label": task.shown(store.y[each])}, task.columns(values, answers), carried

    write_answers(path, map(lines, chunks(len(rows), len(seeds) * task.answer_width, 2**19)))
