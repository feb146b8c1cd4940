"""Turns a run's settings into the plain objects that a fit takes."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from hydra.errors import InstantiationException

from steadfit.errors import UserError
from steadfit.metrics import score
from steadfit.models.classifier import Classifier, build_classifier, inference_batch_size, partial_of
from steadfit.schema.processed import DatasetInfo
from steadfit.schema.run import RunSettings
from steadfit.data.store import Store
from steadfit.train.augment import Augmentation
from steadfit.train.batches import steps_per_epoch
from steadfit.train.hardware import Hardware, choose_hardware, place_data
from steadfit.train.plan import Data, Plan
from steadfit.train.scaling import fit_scaling, sample
from steadfit.train.summary import Summary, summarise
from steadfit.train.process_group import ProcessGroup


class Assembled(NamedTuple):
    plan: Plan
    data: Data
    hardware: Hardware
    summary: Summary


def is_class_weighted(settings: RunSettings, info: DatasetInfo) -> bool:
    return info.imbalanced if settings.class_weights == "auto" else settings.class_weights == "balanced"


def assemble(settings: RunSettings, store: Store, place: str) -> Assembled:
    """Each part is tried once, so that a bad setting stops the run before it trains. The test split is not read."""
    info = store.info()
    settings.check_input(info.input.shape, place)
    arrays = [store.x("train"), store.y("train"), store.x("val"), store.y("val")]
    with warnings.catch_warnings(action="ignore"):  # torch has no read-only tensors, and nothing writes to these
        x, y, *_ = tensors = [torch.from_numpy(array) for array in arrays]

    new_classifier = _classifier_factory(settings, info, arrays[0])
    with _blame(f"{place}.model"):
        trial = new_classifier()
        summary = summarise(trial, x[:2])
    if summary.output != (len(info.classes),):
        raise UserError(f"{place}.model gives outputs of shape {summary.output} for {len(info.classes)} classes.")
    if settings.batch_size == 1 and any(layer.kind.startswith("BatchNorm") for layer in summary.layers):
        raise UserError(f"{place}.batch_size must be at least 2 for a network with batch norm.")
    with _blame(f"{place}.optimizer"):
        optimizer = partial_of(settings.optimizer)
        optimizer(list(trial.parameters()))
    with _blame(f"{place}.loss"):
        weights = {"weight": _balanced_weights(info)} if is_class_weighted(settings, info) else {}
        loss = partial_of(settings.loss)(**weights)
        loss(torch.zeros(2, len(info.classes)), y[:2])
    with _blame(f"{place}.schedule"):
        schedule = partial_of(settings.schedule)
        schedule(0, 1)

    hardware = choose_hardware(settings, summary.multiplications, place)
    team = ProcessGroup(settings.devices, settings.nodes)
    if team.size > 1:
        team.join(hardware.device)
    per_epoch = steps_per_epoch(len(x), settings.batch_size)
    plan = Plan(
        classifier=new_classifier,
        optimizer=optimizer,
        loss=loss,
        schedule=schedule,
        score=partial(score, info.metric(settings.metric), num_classes=len(info.classes)),
        batch_size=settings.batch_size,
        steps=settings.total_steps(per_epoch),
        validate_every=settings.validate_every or per_epoch,
        val_batch_size=inference_batch_size(info.input.shape),
        augmentation=Augmentation(**settings.augment.model_dump()),
        keep_best=settings.keep_epoch == "best",
        patience=settings.early_stopping.patience,
        target=settings.early_stopping.target,
        device=hardware.device,
        bf16=hardware.precision == "bf16",
        team=team,
    )
    return Assembled(plan, Data(*place_data(tensors, hardware.device)), hardware, summary)


def _classifier_factory(settings: RunSettings, info: DatasetInfo, x: np.ndarray) -> Callable[[], Classifier]:
    mean, deviation = fit_scaling(x, settings.scaling)

    def new_classifier() -> Classifier:
        classifier = build_classifier(settings, info.input.shape, len(info.classes))
        classifier.mean.copy_(torch.tensor(mean))
        classifier.deviation.copy_(torch.tensor(deviation))
        if prepare := getattr(classifier.network, "prepare", None):
            prepare(classifier.scale(torch.tensor(sample(x))))
        return classifier

    return new_classifier


def _balanced_weights(info: DatasetInfo) -> torch.Tensor:
    """Every class counts as much as any other. One that training lacks counts as if it had one example."""
    counts = torch.tensor(info.counts["train"], dtype=torch.float32)
    return counts.sum() / (len(counts) * counts.clamp(min=1))


@contextmanager
def _blame(place: str) -> Iterator[None]:
    try:
        yield
    except (InstantiationException, TypeError, ValueError, RuntimeError) as error:
        raise UserError(f"{place} does not work as set: {str(error).splitlines()[0]}") from error
