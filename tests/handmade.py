"""Stores and models built by hand, so that the right scores are known without any training.

A table here has one column for each class. Its models are softmax regressions whose weights are the identity, plus
noise that depends on the seed, so a row's cells are very nearly its logits.
"""

import math
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
from omegaconf import OmegaConf

from steadfit import paths
from steadfit.data.store import Store
from steadfit.metrics.classes import ACCURACY
from steadfit.models.registry import model_spec
from steadfit.models.trained.manifest import Manifest
from steadfit.models.trained.weights import DECISION, save_with_weights
from steadfit.schema.inputs import ImageInput, StoredTable, TableInput
from steadfit.schema.model import Fit, Layer, Point, Times
from steadfit.schema.processed import SPLITS, Audit, DatasetInfo
from steadfit.schema.run import CompareSettings, NetworkRun
from steadfit.statistics.intervals import Interval
from steadfit.tasks.registry import dataset_metric

HOSTILE = '<b>&"é'


def _conf(name):
    return OmegaConf.to_container(OmegaConf.load(Path(__file__).parents[1] / "conf" / f"{name}.yaml"))


SETTINGS = {key: value for key, value in _conf("run").items() if key in NetworkRun.model_fields} | {
    "recipe": "dense",
    "model": _conf("model/dense") | {"hidden": [], "init": {"weights": "zeros", "std": 0.1, "bias": 0.0}},
    "optimizer": _conf("optimizer/sgd"),
    "schedule": _conf("schedule/constant"),
    "loss": _conf("loss/cross_entropy"),
    "class_weights": "none",
    "metric": "auto",
}


def make_store(
    name, classes, size=200, *, shares=None, side=None, identifiers=None, group_size=None, findings=(), originals=None
):
    """`size` examples in each split: rows, or grey images of this `side` whose first pixels stand for the classes."""
    random, store = np.random.default_rng(0), Store(paths.PROCESSED / name)
    y = random.choice(len(classes), 3 * size, p=shares)
    x = random.normal(size=(len(y), side**2 if side else len(classes))).astype(np.float32)
    x[np.arange(len(y)), y] += 2.5
    examples = pd.DataFrame({"example": [f"row {index + 2}" for index in range(len(y))]})
    if group_size:
        examples["group"] = [f"patient {index // group_size}" for index in range(len(y))]
    if originals:
        examples["original"] = pd.Series(originals, dtype=object)
    if side:
        x, cells = (100 + 25 * x).clip(0, 255).astype(np.uint8).reshape(-1, side, side, 1), pd.DataFrame()
        described = ImageInput(height=side, width=side, channels=1)
    else:
        columns = [f"sign of {label}" for label in classes]
        cells = pd.DataFrame(x.round(2), columns=columns).astype(str)
        described = StoredTable(columns=[{"kind": "number", "name": column} for column in columns])
        x = x.astype(float)
        for column, pattern in (identifiers or {}).items():
            cells[column] = [pattern.format(index) for index in range(len(y))]
    rows = dict(zip(SPLITS, np.arange(len(y)).reshape(3, size), strict=True))
    info = DatasetInfo(
        input=described,
        classes=classes,
        counts={split: np.bincount(y[rows[split]], minlength=len(classes)).tolist() for split in SPLITS},
        identifiers=list(identifiers or {}),
        grouped=bool(group_size),
        hash=store.write_examples(x, y, np.arange(3).repeat(size)[None], examples, cells),
        folds=1,
    )
    store.write_description(info, Audit(findings=list(findings)))
    return store


def make_run(run, dataset, seeds=(0, 1, 2), noise=0.05, *, val_loss=None, probe_loss=None, **settings):
    """Saves the run, and returns the weights of each seed, (classes, inputs). More `noise` makes it worse."""
    info, folder = Store(paths.PROCESSED / dataset).info, paths.MODELS / run
    settings = NetworkRun(**SETTINGS | {"dataset": dataset, "seeds": list(seeds)} | settings)
    spec = info.input
    if spec.kind == "table":
        names = [column.name for column in spec.columns if column.name not in settings.ignore]
        spec = TableInput(columns=[{"kind": "number", "name": name, "fill": 0} for name in names])
    shape = (len(info.classes), math.prod(spec.shape))
    shared = np.random.default_rng(1).normal(size=shape)
    mean, deviation = (100, 25) if spec.kind == "image" else (0, 1)
    weights, arrays = {}, {}
    for seed in seeds:
        of_seed = np.random.default_rng([seed, *run.encode()]).normal(size=shape)
        weights[seed] = (np.eye(*shape) + (noise * shared + 0.05 * of_seed) / shape[1] ** 0.5).astype(np.float32)
        arrays[seed, 0] = {
            "network.1.weight": weights[seed],
            "network.1.bias": np.zeros(shape[0], np.float32),
            "mean": np.full(spec.shape[-1], mean, np.float32),
            "deviation": np.full(spec.shape[-1], deviation, np.float32),
            DECISION: np.zeros(shape[0]),
        }
    parameters, metric = shape[0] * (shape[1] + 1), dataset_metric(info, settings.metric).name
    manifest = Manifest(
        model=model_spec(settings),
        inputs=[spec],
        classes=info.classes,
        identifiers=info.identifiers,
        weights_hash="",
        dataset=dataset,
        data_hash=info.hash,
        settings=settings.plain(),
        metric=metric,
        chosen_by=metric,
        class_weighted=settings.class_weights == "balanced",
        precision="float32",
        parameters=parameters,
        layers=[Layer(name="1", kind="Linear", output=(shape[0],), parameters=parameters)],
        fits=[
            _history(seed, val_loss or [0.3 + noise + 0.3**epoch for epoch in range(10)], probe_loss) for seed in seeds
        ],
    )
    save_with_weights(folder, manifest, arrays, {})
    Times(train_seconds=dict.fromkeys(seeds, 1 + 9 * noise), environment={"hardware": "an abacus"}).write(
        paths.times(run)
    )
    return weights


def _history(seed, val_loss, probe_loss):
    """The last seed is the best on validation. A probe is epoch 0."""
    points = [
        Point(
            step=10 * epoch,
            epoch=epoch,
            train_loss=1 / (epoch or 1),
            train_accuracy=1 - 0.5 / (epoch or 1),
            val_loss=loss,
            val_accuracy=1 / (1 + loss) + seed / 1000,
            val_score=1 / (1 + loss) + seed / 1000,
        )
        for epoch, loss in enumerate([probe_loss, *val_loss])
        if loss is not None
    ]
    kept = max(points, key=lambda point: ACCURACY.merit(point.val_score, point.val_loss))
    return Fit(seed=seed, fold=0, history=points, kept_step=kept.step, stopped_by="budget")


def make_comparison(metric="auto", baselines=None, **runs_by_dataset):
    datasets = [
        {"dataset": dataset, "metric": metric, "runs": runs, "baselines": baselines or {}}
        for dataset, runs in runs_by_dataset.items()
    ]
    CompareSettings(datasets=datasets).write(paths.COMPARE_CONFIG)


def held_out(store, split):
    """The inputs and labels of a split."""
    rows = store.rows(split)
    return np.asarray(store.x)[rows], store.y[rows]


def spoil_test_rows(store, fold=0):
    """Whatever reads them afterwards gets other inputs and other labels."""
    rows, x, y = store.rows("test", fold), np.load(store.folder / "x.npy"), store.y.copy()
    x[rows], y[rows] = x[rows].max(0), 0
    np.save(store.folder / "x.npy", x)
    np.save(store.folder / "y.npy", y)


def compared(manifests, score):
    """As much of a comparison as a chart of curves needs. All runs have that accuracy."""
    scores = {"test": Interval(score, 0, 1), "metrics": {"val": {"accuracy": score}}}
    results = [SimpleNamespace(run="run", manifest=manifest, **scores) for manifest in manifests]
    return SimpleNamespace(results=results, metric=ACCURACY, test_set=SimpleNamespace(floor=0.5))
