"""Fits a run's network, for any seed and fold."""

import warnings
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, cast

import numpy as np
import torch
from pytorch_lightning import LightningModule
from pytorch_lightning.utilities.model_summary import ModelSummary

from steadfit.errors import SettingError, UserError, reported_as
from steadfit.inputs.batch import chunks, scratch_array
from steadfit.models import network
from steadfit.models.folds import Fold, Folds
from steadfit.models.interface import Context, Estimator, Fitted
from steadfit.models.network_parts import Parts
from steadfit.models.probe import ProbeEstimator
from steadfit.networks.augment import Augmentation
from steadfit.networks.batches import Data, batch_sizes
from steadfit.networks.building import build_network
from steadfit.networks.dense import Dense
from steadfit.networks.hardware import choose_hardware, tune_process
from steadfit.networks.loop import Loop
from steadfit.networks.loop_settings import LoopSettings
from steadfit.networks.monitor import Monitor
from steadfit.networks.pretrained import Pretrained
from steadfit.networks.process_group import ProcessGroup
from steadfit.networks.torch_model import TorchModel, fit_scaling, resize, sample
from steadfit.networks.user_code import user_code_hash
from steadfit.schema.model import Layer, ModelSpec
from steadfit.schema.run import NetworkRun
from steadfit.tasks.interface import Objective
from steadfit.weighting import in_proportion


class NetworkEstimator(Estimator):
    def __init__(self, spec: ModelSpec, settings: NetworkRun, folds: Folds) -> None:
        self.spec, self.settings, self.folds = spec, settings, folds
        for key, code_hash in settings.user_code.items():
            if code_hash != user_code_hash(settings.targets[key]):
                raise UserError("its code has changed since the settings were read. Run `dvc repro` again.", key)
        self.scaling = lru_cache(maxsize=1)(self._fit_scaling)

        # Each part of the run is tried once here, so that a wrong setting fails before any training.
        first = folds[0]
        width = folds.task.width
        with reported_as("model"):
            trial = self.new_model(first).eval().requires_grad_(False)
            x = trial.scale(torch.tensor(first.x[first.train_rows[:2]]))
            outputs = trial.network(x)
            self.layers, multiplications = _summarise(trial.network, x)
        self.parameters = sum(weight.numel() for weight in trial.parameters())
        if outputs.shape[1:] != (width,):
            raise SettingError(f"gives outputs of shape {tuple(outputs.shape[1:])} for {folds.task.about}.", "model")
        if settings.batch_size == 1 and any(layer.kind.startswith("BatchNorm") for layer in self.layers):
            raise SettingError("must be at least 2 for a network with batch norm.", "batch_size")

        if isinstance(trial.network, Dense):  # in training, an example goes to one member only
            multiplications //= trial.network.members
        step = np.inf if settings.has_backbone else multiplications * settings.batch_size
        self.hardware = choose_hardware(settings, step, len(folds), settings.precision)
        self.parts = Parts(settings)
        with reported_as("loss"):
            objectives = [self.objective(number) for number in range(len(folds))]
        self.class_weighted = any(objective.is_weighted for objective in objectives)
        y = torch.tensor(objectives[0].encode(first.y[first.train_rows[:2]]))
        self.parts.try_loss(objectives[0], y, width, x)
        longest = max(range(len(folds)), key=self.steps)
        self.parts.try_optimizer(list(trial.parameters()), self.steps(longest), self._steps_per_epoch(longest))
        self.parts.try_callbacks()

        self.group = ProcessGroup(*settings.processes)
        if self.group.size > 1:
            self.group.join(self.hardware.device)
        tune_process(self.hardware.threads)
        smaller = settings.shrunk(first.x.shape[1:])
        self.shrunk = shrunk(first.x, smaller[:2]) if smaller and not settings.teacher else None
        self.probe = ProbeEstimator(spec, settings, folds) if settings.has_backbone else None  # to fine-tune from

    def steps(self, fold: int) -> int:
        return self.settings.total_steps(self._steps_per_epoch(fold))

    def fit(self, fold: Fold, seed: int, monitor: Monitor) -> Fitted:
        probed = self.probe.fit(fold, seed, monitor) if self.probe else None
        loop = self.loop(fold, seed)
        weights = loop.run(monitor)
        state, objective = loop.state, loop.objective
        record = {"history": state.history, "kept_step": loop.kept_step, "stopped_by": state.stopped_by or "budget"}
        record |= {"layer_samples": state.layer_samples, "guessing_loss": self._guessing_loss(objective, fold)}
        fitted = replace(
            self._fitted(fold, weights, state.seconds + (probed.seconds if probed else 0)),
            record=record,
            logit_correction=objective.logit_correction,
            decoding=objective.target_transform.decoding if objective.target_transform else None,
        )
        if probed is None:
            return fitted
        start = self._fitted(fold, self._from_probe(fold, 0).weights(), fitted.seconds)
        return replace(fitted, start=replace(start, sample_outputs=probed.sample_outputs, decoding=probed.decoding))

    def loop(self, fold: Fold, seed: int) -> Loop:
        settings, hardware = self.settings, self.hardware
        objective = self.objective(fold.number)
        *arrays, weights = self.arrays(fold, objective)
        with warnings.catch_warnings(action="ignore"):  # torch has no read-only tensors, and nothing writes to these
            data = Data._make([*map(torch.from_numpy, arrays), weights]).placed(hardware.device)
        loop_settings = LoopSettings(
            optimizer=self.parts.optimizer,
            schedule=self.parts.schedule,
            batch_size=settings.batch_size,
            steps=self.steps(fold.number),
            validate_every=settings.validation_interval(self._steps_per_epoch(fold.number)),
            augmentation=Augmentation(**settings.augment.of_images(data.x.shape[1:])),
            mixup=settings.augment.mixup,
            new_transform=self.parts.new_transform,
            new_callbacks=self.parts.new_callbacks,
            ema=settings.ema,
            clip_gradients=settings.clip_gradients,
            accumulate=settings.accumulate,
            watch_layers=fold.number == 0,
            keep=settings.keep_epoch,
            patience=settings.early_stopping.patience,
            target=settings.early_stopping.target,
            device=hardware.device,
            bf16=hardware.precision == "bf16",
            group=self.group,
        )
        shift = np.zeros(1) if objective.logit_correction is None else -objective.logit_correction
        new_model = partial(self._from_probe, fold, shift) if self.probe else partial(self.new_model, fold)
        return Loop(new_model, objective, data, loop_settings, seed)

    def examples(self, fold: int) -> int:
        """How many there are in an epoch."""
        return len(self.folds.store.rows("train", fold))

    def arrays(self, fold: Fold, objective: Objective) -> tuple[Any, ...]:
        """Returns the fields of the loop's `Data`."""
        x = fold.x if self.shrunk is None else self.shrunk
        return x, objective.encode(fold.y), fold.train_rows, fold.val_rows, fold.targets.weights

    def objective(self, fold: int) -> Objective:
        """It depends on this fold's training rows alone, since those of another fold hold its test examples."""
        folds = self.folds
        return folds.task.objective(self.parts.new_loss, self.settings, folds.metric, folds.training_targets(fold))

    def _guessing_loss(self, objective: Objective, fold: Fold) -> float:
        """Returns the training loss of a network that ignores its inputs."""
        rows = fold.sample_rows
        y = torch.tensor(
            objective.encode(fold.y[rows[in_proportion(fold.targets.take(rows).scaled_weights, len(rows), 0.5)]])
        )
        guess = np.zeros(self.folds.task.width) if objective.guess is None else objective.guess
        return objective.loss.cpu()(torch.tensor(guess, dtype=torch.float32).repeat(len(y), 1), y).item()

    def new_model(self, fold: Fold) -> TorchModel:
        """Returns an untrained model with its scaling fitted. The weights come from torch's current random state."""
        model = build_network(self.spec, fold.x.shape[1:], self.folds.task.width)
        for buffer, values in zip((model.mean, model.deviation), self.scaling(fold.number), strict=True):
            buffer.copy_(torch.tensor(values))
        if prepare := getattr(model.network, "prepare", None):
            prepare(model.scale(torch.tensor(sample(fold.x, fold.train_rows, model.seen_values))))
        return model

    def _from_probe(self, fold: Fold, shift: np.ndarray | float) -> TorchModel:
        """Returns a model whose outputs are the probe's, plus `shift`."""
        model = self.new_model(fold)
        head, _ = cast(ProbeEstimator, self.probe).head(fold.number)
        cast(Pretrained, model.network).start_from(head.mean, head.deviation, head.weights, head.bias + shift)
        return model

    def _fitted(self, fold: Fold, weights: dict[str, torch.Tensor], seconds: float) -> Fitted:
        """The validation outputs come from the model as it will be loaded later, which may answer with NumPy."""
        arrays = {name: tensor.numpy() for name, tensor in weights.items()}
        model = network.load(self.spec, arrays, Context(self.folds.task, fold.x.shape[1:], None, self.hardware.device))
        return Fitted(arrays, self.parameters, seconds, fold.outputs(model.outputs, fold.val_rows))

    def _fit_scaling(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        return fit_scaling(self.folds[number].x, self.folds[number].train_rows, self.settings.scaling)

    def _steps_per_epoch(self, fold: int) -> int:
        return len(batch_sizes(self.examples(fold), self.settings.batch_size))


def shrunk(x: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resizes all images once, since resizing every batch would slow training."""
    shrunk = scratch_array((len(x), *size, x.shape[3]), np.uint8)
    for rows in chunks(len(x), x[0].nbytes, 2**21):
        shrunk[rows] = resize(torch.tensor(x[rows]).permute(0, 3, 1, 2).float(), size).round().permute(0, 2, 3, 1)
    return shrunk


def _summarise(network: torch.nn.Module, x: torch.Tensor) -> tuple[list[Layer], int]:
    """Returns the innermost layers, and the multiplications that one example takes."""
    module = LightningModule()
    module.network = network
    module.forward = network.forward  # type: ignore[method-assign]
    module.example_input_array = x
    summary = ModelSummary(module, max_depth=-1)
    layers = [
        Layer(name=name.removeprefix("network."), kind=type(layer).__name__, output=size[1:], parameters=count)
        for (name, layer), size, count in zip(summary.named_modules, summary.out_sizes, summary.param_nums, strict=True)
        if isinstance(size[0], int) and not [*layer.children()] and not isinstance(layer, torch.nn.Identity)
    ]
    return layers, summary.total_flops // 2 // len(x)
