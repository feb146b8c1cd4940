"""Fits a run's network with Lightning, for any seed and fold."""

import math
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import cast

import numpy as np
import torch
from pytorch_lightning import LightningModule
from pytorch_lightning.utilities.model_summary import ModelSummary

from steadfit.batch import chunks
from steadfit.data.store import Store
from steadfit.errors import SettingError
from steadfit.models.classifier import Classifier, resize
from steadfit.models.dense import Dense
from steadfit.models.interface import Arrays
from steadfit.models.logistic import Logistic
from steadfit.models.losses import SmoothedCrossEntropy
from steadfit.models.network import bind, build_classifier
from steadfit.models.pretrained import Pretrained
from steadfit.schema.model import Layer
from steadfit.schema.processed import DOMINANT_SHARE
from steadfit.schema.run import RunSettings
from steadfit.train.augment import Augmentation
from steadfit.train.batches import batch_sizes
from steadfit.train.hardware import choose_hardware
from steadfit.train.plan import Data, Fold, Plan
from steadfit.train.process_group import ProcessGroup
from steadfit.train.runtime import place_data, tune_process
from steadfit.train.scaling import SAMPLE_VALUES, fit_scaling
from steadfit.train.scratch import scratch_array
from steadfit.train.stack import can_stack
from steadfit.train.trainee import Trainee


class NetworkTrainer:
    def __init__(self, settings: RunSettings, store: Store, fold: Callable[[int], Fold]) -> None:
        """Each part is tried once, so that a bad setting stops the run before it trains."""
        self.settings, self.store, self.fold = settings, store, fold
        info = store.info
        self.weighted = [self._is_weighted(fold) for fold in range(info.folds)]
        self.class_weighted = any(self.weighted)
        self.classifier_factory = lru_cache(maxsize=1)(self._classifier_factory)
        with reported_as("model"):
            trial = self.classifier_factory(0)().eval().requires_grad_(False)
            x = trial.scale(torch.tensor(fold(0).x[fold(0).train_rows[:2]]))
            output = tuple(trial.network(x).shape[1:])
            self.layers, multiplications = _summarise(trial.network, x)
        self.parameters = sum(weight.numel() for weight in trial.parameters())
        if output != (len(info.classes),):
            raise SettingError(f"gives outputs of shape {output} for {len(info.classes)} classes.", "model")
        if settings.batch_size == 1 and any(layer.kind.startswith("BatchNorm") for layer in self.layers):
            raise SettingError("must be at least 2 for a network with batch norm.", "batch_size")

        if isinstance(trial.network, Dense):  # in training, an example goes to one member only
            multiplications //= trial.network.members
        self.hardware = choose_hardware(settings, multiplications, info.folds)
        self.group = ProcessGroup(settings.devices, settings.nodes)
        with reported_as("loss"):
            for own in {0, self.weighted.index(self.class_weighted)}:  # a user's own loss may take no weights
                self._loss(own)(torch.zeros(2, len(info.classes)), torch.tensor([0, 1]))
        with reported_as("optimizer"):
            optimizer = bind(settings.optimizer.target, settings.optimizer.arguments)(list(trial.parameters()))
        with reported_as("schedule"):
            bind(settings.schedule.target, settings.schedule.arguments)(0, 1)
        alone_on_cpu = (self.hardware.device, self.hardware.precision, self.group.size) == ("cpu", "float32", 1)
        self.stacked = (
            alone_on_cpu and type(trial.network) is Dense and can_stack(trial.network, self._loss(0), optimizer)
        )
        if self.group.size > 1:
            self.group.join(self.hardware.device)
        tune_process(self.hardware.threads)
        smaller = settings.shrunk(store.x.shape[1:])
        self.shrunk = self._shrunk(smaller[:2]) if smaller else None

    def steps(self, fold: int) -> int:
        return self.settings.total_steps(self._steps_per_epoch(fold))

    def stacks(self) -> list[tuple[int, ...]]:
        """Folds can train at once if their networks have the same shapes, and their epochs as many steps."""
        alike = defaultdict(list)
        for fold in range(self.store.info.folds):
            shapes = [(name, own.shape) for name, own in self.classifier_factory(fold)().state_dict().items()]
            alike[self._steps_per_epoch(fold), *shapes].append(fold)
        parts = (np.array_split(folds, math.ceil(len(folds) / self.hardware.stack)) for folds in alike.values())
        return [tuple(stack.tolist()) for stacks in parts for stack in stacks]

    def plan(self, fold: int, probe: Logistic | None = None) -> Plan:
        settings, data = self.settings, self.fold(fold)
        return Plan(
            classifier=partial(self._new_classifier, fold, probe, -self.unweighting(fold)),
            optimizer=bind(settings.optimizer.target, settings.optimizer.arguments),
            loss=self._loss(fold),
            schedule=bind(settings.schedule.target, settings.schedule.arguments),
            metric=self.store.info.metric(settings.metric),
            counts=data.counts,
            unweighting=self.unweighting(fold),
            positive=self.store.info.positive,
            batch_size=settings.batch_size,
            steps=self.steps(fold),
            validate_every=settings.validation_interval(self._steps_per_epoch(fold)),
            augmentation=Augmentation(**settings.augment.model_dump()),
            keep=settings.keep_epoch,
            patience=settings.early_stopping.patience,
            target=settings.early_stopping.target,
            device=self.hardware.device,
            bf16=self.hardware.precision == "bf16",
            stacked=self.stacked,
            group=self.group,
        )

    def data(self, fold: int) -> Data:
        own = self.fold(fold)
        with warnings.catch_warnings(action="ignore"):  # torch has no read-only tensors, and nothing writes to these
            tensors = [
                torch.from_numpy(array)
                for array in (own.x if self.shrunk is None else self.shrunk, own.y, own.train_rows, own.val_rows)
            ]
        return Data(*place_data(tensors, self.hardware.device))

    def trainee(self, fold: int, seed: int, probe: Logistic | None = None) -> Trainee:
        return Trainee(self.plan(fold, probe), self.data(fold), seed)

    def untuned(self, fold: int, probe: Logistic) -> Arrays:
        """The weights with which the network answers as its probe does."""
        weights = self._new_classifier(fold, probe, 0).state_dict()
        return {name: tensor.contiguous().numpy() for name, tensor in weights.items()}

    def unweighting(self, fold: int) -> np.ndarray:
        """What to add to the logits, so that the probabilities are as if the classes had no weights."""
        counts = np.maximum(self.fold(fold).counts, 1)
        return np.log(counts / counts.max()) * self.weighted[fold]

    def _is_weighted(self, fold: int) -> bool:
        """Each fold goes by its own training rows, since those of another hold its test examples."""
        if self.settings.class_weights != "auto":
            return self.settings.class_weights == "balanced"
        counts = np.bincount(self.store.y[self.store.rows("train", fold)])
        return bool(counts.max() > DOMINANT_SHARE * counts.sum())

    def _new_classifier(self, fold: int, probe: Logistic | None, shift: np.ndarray | float) -> Classifier:
        classifier = self.classifier_factory(fold)()
        if probe:
            cast(Pretrained, classifier.network).start_from(probe, shift)
        return classifier

    def _shrunk(self, size: tuple[int, int]) -> np.ndarray:
        """To resize every batch would slow training."""
        x = np.asarray(self.store.x)
        shrunk = scratch_array((len(x), *size, x.shape[3]), np.uint8)
        for rows in chunks(len(x), x[0].nbytes, 2**21):
            shrunk[rows] = resize(torch.tensor(x[rows]).permute(0, 3, 1, 2).float(), size).round().permute(0, 2, 3, 1)
        return shrunk

    def _steps_per_epoch(self, fold: int) -> int:
        return len(batch_sizes(len(self.store.rows("train", fold)), self.settings.batch_size))

    def _classifier_factory(self, fold: int) -> Callable[[], Classifier]:
        data = self.fold(fold)
        mean, deviation = fit_scaling(data.x, data.train_rows, self.settings.scaling)

        def new_classifier() -> Classifier:
            classifier = build_classifier(
                self.settings.spec_of(self.settings.model), data.input.shape, len(data.counts)
            )
            classifier.mean.copy_(torch.tensor(mean))
            classifier.deviation.copy_(torch.tensor(deviation))
            if prepare := getattr(classifier.network, "prepare", None):
                values = len(data.train_rows) * max(data.x[0].size, classifier.seen_values)
                prepare(classifier.scale(torch.tensor(data.x[data.train_rows[:: max(1, values // SAMPLE_VALUES)]])))
            return classifier

        return new_classifier

    def _loss(self, fold: int) -> torch.nn.Module:
        """With class weights every class counts alike. One that training lacks counts as if it had one example."""
        new_loss = bind(self.settings.loss.target, self.settings.loss.arguments)
        counts = torch.tensor(self.fold(fold).counts, dtype=torch.float32)
        weight = counts.sum() / (len(counts) * counts.clamp(min=1))
        loss = new_loss(weight=weight) if self.weighted[fold] else new_loss()
        if self.settings.on_table and type(loss) is torch.nn.CrossEntropyLoss and loss.label_smoothing:
            return SmoothedCrossEntropy(loss, counts)
        return loss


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
def reported_as(key: str) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError, RuntimeError) as error:
        raise SettingError(f"does not work as set: {str(error).splitlines()[0]}", key) from error
