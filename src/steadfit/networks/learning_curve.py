"""Turns a fit's losses and validation outputs into points of its learning curve, and judges each point."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from steadfit.networks.checkpoint import State
from steadfit.networks.loop_settings import LoopSettings
from steadfit.networks.monitor import Diverged
from steadfit.tasks.interface import Objective
from steadfit.weighting import Weights, in_proportion

MAX_LOSS_GROWTH = 100  # a finite loss has diverged if it grows this many times, and ends above its start
DRAWN_OUTPUTS, MOST_REPEATS = 2**20, 20  # these limit the draws of validation examples that give a weighted loss


class LearningCurve:
    """It writes to `state`, which a checkpoint saves."""

    def __init__(self, state: State, objective: Objective, settings: LoopSettings, per_epoch: int) -> None:
        self.state, self.objective, self.settings, self.per_epoch = state, objective, settings, per_epoch
        self.steps: list[tuple[Tensor, Tensor, Tensor]] = []  # logits, targets and loss, not yet in the totals
        self.val_outputs: dict[int, Tensor] = {}  # by the number of the batch

    def add_up_steps(self) -> None:
        """The totals stay on the device, since reading them would make the processor wait for a GPU."""
        if not self.steps:
            return
        state, objective, group = self.state, self.objective, self.settings.group
        logits, targets, losses = zip(*self.steps, strict=True)
        self.steps = []
        sizes = torch.tensor([len(batch) for batch in targets], dtype=torch.float32)
        # Only CUDA takes hold of the numbers before `to` returns. Another device may read them after they are freed.
        sizes = sizes.to(losses[0].device, non_blocking=losses[0].is_cuda)
        loss = torch.stack(losses) @ sizes  # the sum over all examples, since each batch's loss is a mean
        if len({batch.dtype for batch in targets}) > 1:  # a transform has blended only some of the batches
            targets = tuple(map(objective.as_floats, targets))
        hits = objective.hits(torch.cat(logits), torch.cat(targets)) if objective.hits else loss.new_zeros(1)
        totals = group.sum(torch.stack([loss, hits.sum(), sizes.sum()]))
        state.totals = totals if state.totals is None else state.totals.to(totals) + totals
        if state.first_loss is None:
            state.first_loss = group.sum(losses[0] / group.size)

    def add_point(self, targets: Tensor, weights: Weights = None) -> dict[str, Any]:
        """Call it once `val_outputs` has the outputs for these validation targets."""
        objective, state = self.objective, self.state
        by_batch: dict[int, Tensor] = {}
        for of_process in self.settings.group.gather(self.val_outputs):
            by_batch |= of_process
        outputs = torch.cat([by_batch[batch] for batch in sorted(by_batch)])  # (validation examples, classes)
        self.add_up_steps()  # a callback may have stopped the training within a burst
        assert state.totals is not None
        loss, hits, examples = state.totals.tolist()
        self.val_outputs = {}
        state.totals = None
        if not (math.isfinite(loss) and outputs.isfinite().all()):
            raise Diverged(f"the loss is no longer a number at step {state.step:,}", self._first_loss)
        point = {
            "step": state.step,
            "epoch": state.step / self.per_epoch,
            "train_loss": loss / examples,
            "val_loss": self._loss(outputs, targets, weights),
            "val_score": objective.score(outputs.numpy(), targets.numpy(), weights),
        }
        if objective.hits:
            right = float(np.average(objective.hits(outputs, targets).numpy(), weights=weights))
            point |= {"train_accuracy": hits / examples, "val_accuracy": right}
        state.history.append(point)
        self._judge(point)
        return point

    def _loss(self, outputs: Tensor, targets: Tensor, weights: Weights) -> float:
        """A loss gives only its mean over the examples, so with weights it gets each as often as its weight asks."""
        if weights is not None:
            repeats = int(np.clip(DRAWN_OUTPUTS // outputs.numel(), 1, MOST_REPEATS))
            rows = torch.from_numpy(in_proportion(weights, repeats * len(weights), 0.5))
            outputs, targets = outputs[rows], targets[rows]
        return self.objective.loss(outputs.to(self.settings.device), targets.to(self.settings.device)).item()

    def _judge(self, point: dict[str, float]) -> None:
        """Notes whether it is the best so far, and whether training should stop."""
        settings, state, metric = self.settings, self.state, self.objective.metric

        def merit(point: dict[str, float]) -> Any:
            if settings.keep == "loss":
                return -point["val_loss"]
            return metric.merit(point["val_score"], point["val_loss"])

        latest = len(state.history) - 1
        if merit(point) > merit(state.history[state.best]):
            state.best = latest
        if settings.target is not None and metric.direction * (point["val_score"] - settings.target) >= 0:
            state.stopped_by = "target"
        elif settings.patience is not None and latest - state.best >= settings.patience:
            state.stopped_by = "patience"

    def refuse_divergence(self) -> None:
        first, losses = self._first_loss, [point["train_loss"] for point in self.state.history]
        if max(losses) > MAX_LOSS_GROWTH * max(first, 1) and losses[-1] > first:
            raise Diverged(f"the loss grew from {first:.3g} to {max(losses):.3g}", first)

    @property
    def _first_loss(self) -> float:
        assert self.state.first_loss is not None
        return self.state.first_loss.item()
