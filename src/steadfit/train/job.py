"""Turns a run's settings into fits: one for each seed and fold."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from pytorch_lightning import LightningModule
from pytorch_lightning.utilities.model_summary import ModelSummary

from steadfit.data.inputs import encode, fit_input
from steadfit.data.store import Store
from steadfit.errors import SettingError, UserError
from steadfit.metrics import RANKING_METRICS
from steadfit.models.interface import Arrays
from steadfit.models.network import Classifier, bind, build_classifier, inference_batch_size
from steadfit.models.own_code import own_code_hash
from steadfit.schema.inputs import Input
from steadfit.schema.model import Fit, Layer
from steadfit.schema.run import RunSettings
from steadfit.train.augment import Augmentation
from steadfit.train.batches import batch_sizes
from steadfit.train.checkpoint import Checkpoint
from steadfit.train.fit import FitEvent, fit
from steadfit.train.hardware import choose_hardware, place_data, tune_process
from steadfit.train.plan import Data, Plan
from steadfit.train.process_group import ProcessGroup
from steadfit.train.scaling import fit_scaling, sample


class Fold(NamedTuple):
    """What the seeds of one fold share. All of it is fitted on that fold's training rows."""

    input: Input
    data: Data
    new_classifier: Callable[[], Classifier]


class Trained(NamedTuple):
    fit: Fit
    input: Input
    arrays: Arrays
    seconds: float


class Job:
    def __init__(self, settings: RunSettings, store: Store) -> None:
        """Each part is tried once, so that a bad setting stops the run before it trains."""
        self.settings, self.store = settings, store
        info, weights = store.info, settings.class_weights
        self.metric = info.metric(settings.metric)
        # Weights would distort the probabilities that log loss judges.
        self.class_weighted = (
            info.imbalanced and self.metric != "log_loss" if weights == "auto" else weights == "balanced"
        )
        held_out = [store.held_out("test")[0], *(store.rows("val", fold) for fold in range(info.folds))]
        if self.metric in RANKING_METRICS and any(np.ptp(store.y[rows]) == 0 for rows in held_out):
            raise UserError(
                f"`{self.metric}` needs two classes in each validation and test set. Choose another metric."
            )
        for group, code_hash in settings.own_code.items():
            if code_hash != own_code_hash(getattr(settings, group).target):
                raise UserError("its code has changed since the settings were read. Run `dvc repro` again.", group)
        self.fold = lru_cache(maxsize=1)(self._prepare_fold)
        first = self.fold(0)
        settings.check_input(first.input.shape)
        with _reported_as("model"):
            trial = first.new_classifier().eval().requires_grad_(False)
            x = trial.scale(first.data.x[first.data.train_rows[:2]])
            output = tuple(trial.network(x).shape[1:])
            self.layers, multiplications = _summarise(trial.network, x)
        self.parameters = sum(weight.numel() for weight in trial.parameters())
        if output != (len(info.classes),):
            raise SettingError(f"gives outputs of shape {output} for {len(info.classes)} classes.", "model")
        if settings.batch_size == 1 and any(layer.kind.startswith("BatchNorm") for layer in self.layers):
            raise SettingError("must be at least 2 for a network with batch norm.", "batch_size")

        self.hardware = choose_hardware(settings, multiplications, len(settings.seeds) * info.folds)
        self.group = ProcessGroup(settings.devices, settings.nodes)
        with _reported_as("loss"):
            self._loss(first.data)(torch.zeros(2, len(info.classes)), torch.tensor([0, 1]))
        with _reported_as("optimizer"):
            bind(settings.optimizer.target, settings.optimizer.arguments)(list(trial.parameters()))
        with _reported_as("schedule"):
            bind(settings.schedule.target, settings.schedule.arguments)(0, 1)
        if self.group.size > 1:
            self.group.join(self.hardware.device)
        tune_process(self.hardware.threads)

    def steps(self, fold: int) -> int:
        return self.settings.total_steps(self._steps_per_epoch(fold))

    def plan(self, fold: int) -> Plan:
        settings, prepared = self.settings, self.fold(fold)
        return Plan(
            classifier=prepared.new_classifier,
            optimizer=bind(settings.optimizer.target, settings.optimizer.arguments),
            loss=self._loss(prepared.data),
            schedule=bind(settings.schedule.target, settings.schedule.arguments),
            metric=self.metric,
            positive=self.store.info.positive,
            batch_size=settings.batch_size,
            steps=self.steps(fold),
            validate_every=settings.validate_every or self._steps_per_epoch(fold),
            val_batch_size=inference_batch_size(prepared.input.shape),
            augmentation=Augmentation(**settings.augment.model_dump()),
            keep_best=settings.keep_epoch == "best",
            patience=settings.early_stopping.patience,
            target=settings.early_stopping.target,
            device=self.hardware.device,
            bf16=self.hardware.precision == "bf16",
            group=self.group,
        )

    def run(
        self, seed: int, fold: int, log: Callable[[FitEvent], None], checkpoint: Checkpoint | None = None
    ) -> Trained:
        prepared = self.fold(fold)
        # A seed's folds start from unrelated weights, so that each adds to what is known of the seeds' variance.
        own_seed = int(np.random.SeedSequence([seed, fold]).generate_state(1)[0]) if fold else seed
        data = Data(*place_data(prepared.data, self.hardware.device))
        state, kept_step, weights = fit(self.plan(fold), data, own_seed, log, checkpoint)
        result = {"seed": seed, "fold": fold, "history": state.history, "kept_step": kept_step}
        arrays = {name: tensor.numpy() for name, tensor in weights.items()}
        return Trained(
            Fit.model_validate(result | {"stopped_by": state.stopped_by or "budget"}),
            prepared.input,
            arrays,
            state.seconds,
        )

    def _steps_per_epoch(self, fold: int) -> int:
        return len(batch_sizes(len(self.store.rows("train", fold)), self.settings.batch_size))

    def _prepare_fold(self, fold: int) -> Fold:
        store = self.store
        spec, rows = fit_input(store, fold, self.settings.ignore), store.rows("train", fold)
        x = encode(store.x, spec)
        mean, deviation = fit_scaling(x, rows, self.settings.scaling)

        def new_classifier() -> Classifier:
            classifier = build_classifier(self.settings.model_spec, spec.shape, len(store.info.classes))
            classifier.mean.copy_(torch.tensor(mean))
            classifier.deviation.copy_(torch.tensor(deviation))
            if prepare := getattr(classifier.network, "prepare", None):
                prepare(classifier.scale(torch.tensor(sample(x, rows))))
            return classifier

        with warnings.catch_warnings(action="ignore"):  # torch has no read-only tensors, and nothing writes to these
            return Fold(spec, Data(*map(torch.from_numpy, (x, store.y, rows, store.rows("val", fold)))), new_classifier)

    def _loss(self, data: Data) -> torch.nn.Module:
        """With class weights every class counts alike. One that training lacks counts as if it had one example."""
        new_loss = bind(self.settings.loss.target, self.settings.loss.arguments)
        if not self.class_weighted:
            return new_loss()
        counts = data.y[data.train_rows].bincount(minlength=len(self.store.info.classes)).float()
        return new_loss(weight=counts.sum() / (len(counts) * counts.clamp(min=1)))


def _summarise(network: torch.nn.Module, x: torch.Tensor) -> tuple[list[Layer], int]:
    """The innermost layers, and the multiplications for one example."""
    module = LightningModule()
    module.network, module.forward, module.example_input_array = network, network.forward, x  # type: ignore[method-assign]
    summary = ModelSummary(module, max_depth=-1)
    layers = [
        Layer(name=name.removeprefix("network."), kind=type(layer).__name__, output=size[1:], parameters=count)
        for (name, layer), size, count in zip(summary.named_modules, summary.out_sizes, summary.param_nums, strict=True)
        if isinstance(size[0], int) and not [*layer.children()] and not isinstance(layer, torch.nn.Identity)
    ]
    return layers, summary.total_flops // 2 // len(x)


@contextmanager
def _reported_as(key: str) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError, RuntimeError) as error:
        raise SettingError(f"does not work as set: {str(error).splitlines()[0]}", key) from error
