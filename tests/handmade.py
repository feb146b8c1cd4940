"""Stores and models built by hand, so that the right scores are known without any training.

A table here has one column for each class. Its models are softmax regressions whose weights are the identity, plus
noise that depends on the seed, so a row's cells are very nearly its logits.
"""

import hashlib
import math
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from omegaconf import OmegaConf
from safetensors.torch import save_file

from steadfit import paths
from steadfit.bundle.manifest import MANIFEST, Layer, Manifest, Point, SeedResult, Times, weights_file
from steadfit.models.classifier import build_classifier
from steadfit.schema.compare import CompareSettings
from steadfit.schema.inputs import ImageInput
from steadfit.schema.processed import SPLITS, Audit, DatasetInfo
from steadfit.schema.run import RunSettings
from steadfit.schema.inputs import TableInput
from steadfit.data.store import Store

HOSTILE = '<b>&"é'


def _conf(name):
    return OmegaConf.to_container(OmegaConf.load(Path(__file__).parents[1] / "conf" / f"{name}.yaml"))


SETTINGS = {key: value for key, value in _conf("run").items() if key in RunSettings.model_fields} | {
    "recipe": "dense",
    "model": _conf("model/dense") | {"hidden": [], "init": {"weights": "zeros", "std": 0.1, "bias": 0.0}},
    "optimizer": _conf("optimizer/sgd"),
    "schedule": _conf("schedule/constant"),
    "loss": _conf("loss/cross_entropy"),
    "class_weights": "none",
    "metric": "auto",
}


def make_store(name, classes, size=200, *, shares=None, side=None, identifiers=None, group_size=None, findings=()):
    """`size` examples in each split: rows, or grey images of this `side` whose first pixels stand for the classes."""
    random, store = np.random.default_rng(0), Store(paths.PROCESSED / name)
    y = random.choice(len(classes), 3 * size, p=shares)
    x = random.normal(size=(len(y), side**2 if side else len(classes))).astype(np.float32)
    x[np.arange(len(y)), y] += 2.5
    examples = pd.DataFrame({"example": [f"row {index + 2}" for index in range(len(y))]})
    if group_size:
        examples["group"] = [f"patient {index // group_size}" for index in range(len(y))]
    if side:
        x, cells = (100 + 25 * x).clip(0, 255).astype(np.uint8).reshape(-1, side, side, 1), None
        described = ImageInput(height=side, width=side, channels=1)
    else:
        columns = [f"sign of {label}" for label in classes]
        cells = pd.DataFrame(x.round(2), columns=columns).astype(str)
        described = TableInput(columns=[{"kind": "number", "name": column, "fill": 0} for column in columns])
        for column, pattern in (identifiers or {}).items():
            cells[column] = [pattern.format(index) for index in range(len(y))]
    rows = dict(zip(SPLITS, np.arange(len(y)).reshape(3, size), strict=True))
    hashes = [store.write_split(split, rows[split], x, y, examples, cells) for split in SPLITS]
    info = DatasetInfo(
        input=described,
        classes=classes,
        counts={split: np.bincount(y[rows[split]], minlength=len(classes)).tolist() for split in SPLITS},
        identifiers=list(identifiers or {}),
        grouped=bool(group_size),
        hash=hashlib.sha256("".join(hashes).encode()).hexdigest(),
    )
    store.write_description(info, Audit(findings=list(findings)))
    return store


def make_run(run, dataset, seeds=(0, 1, 2), noise=0.05, *, val_loss=None, **settings):
    """Saves the run, and returns the weights of each seed, (classes, inputs). More `noise` makes it worse."""
    info, folder = Store(paths.PROCESSED / dataset).info(), paths.MODELS / run
    settings = RunSettings(**SETTINGS | {"dataset": dataset, "seeds": list(seeds)} | settings)
    shape = (len(info.classes), math.prod(info.input.shape))
    shared = np.random.default_rng(1).normal(size=shape)
    folder.mkdir(parents=True, exist_ok=True)
    weights = {}
    for seed in seeds:
        own = np.random.default_rng([seed, *run.encode()]).normal(size=shape)
        weights[seed] = (np.eye(*shape) + (noise * shared + 0.05 * own) / shape[1] ** 0.5).astype(np.float32)
        classifier = build_classifier(settings, info.input.shape, len(info.classes))
        classifier.network[-1].weight.data = torch.tensor(weights[seed])
        if info.input.kind == "image":
            classifier.mean.fill_(100)
            classifier.deviation.fill_(25)
        save_file(classifier.state_dict(), weights_file(folder, seed))
    parameters = shape[0] * (shape[1] + 1)
    Manifest(
        settings=settings,
        input=info.input,
        classes=info.classes,
        data_hash=info.hash,
        metric=info.metric(settings.metric),
        class_weighted=settings.class_weights == "balanced",
        precision="float32",
        parameters=parameters,
        layers=[Layer(name="1", kind="Linear", output=(shape[0],), parameters=parameters)],
        seeds=[_history(seed, val_loss or [0.3 + noise + 0.3**epoch for epoch in range(10)]) for seed in seeds],
    ).write(folder / MANIFEST)
    Times(train_seconds=dict.fromkeys(seeds, 1 + 9 * noise), environment={"hardware": "an abacus"}).write(
        paths.times(run)
    )
    return weights


def _history(seed, val_loss):
    """The last seed is the best on validation."""
    points = [
        Point(
            step=10 * epoch,
            epoch=epoch,
            train_loss=1 / epoch,
            train_accuracy=1 - 0.5 / epoch,
            val_loss=loss,
            val_accuracy=1 / (1 + loss) + seed / 1000,
            val_score=1 / (1 + loss) + seed / 1000,
        )
        for epoch, loss in enumerate(val_loss, 1)
    ]
    kept = max(points, key=lambda point: point.merit)
    return SeedResult(seed=seed, history=points, kept_step=kept.step, stopped_by="budget")


def make_contests(metric="auto", baselines=None, **runs_by_dataset):
    contests = [
        {
            "dataset": dataset,
            "metric": metric,
            "entries": [{"run": run, "baseline": (baselines or {}).get(run)} for run in runs],
        }
        for dataset, runs in runs_by_dataset.items()
    ]
    CompareSettings(contests=contests).write(paths.COMPARE_CONFIG)
