"""One network in training: its batches, its learning curve, and which of its weights to keep."""

import math

import numpy as np
import torch
from torch import Tensor

from steadfit.metrics import direction, merit, score
from steadfit.tasks.classification.decisions import offsets_for_metric
from steadfit.train.batches import Batches, Burst
from steadfit.train.plan import Data, Diverged, Plan, State, Stepped


class Trainee:
    def __init__(self, plan: Plan, data: Data, seed: int) -> None:
        self.plan, self.data, self.state = plan, data, State()
        self.dropout_seed = int(np.random.SeedSequence([seed, plan.group.rank]).generate_state(1)[0])
        torch.manual_seed(seed)
        self.classifier = plan.classifier().to(plan.device).train()  # Lightning leaves the mode as it finds it
        self.loss = plan.loss.to(plan.device)
        self.batches = Batches(data, plan.batch_size, plan.augmentation, seed, self.classifier.seen_values)
        self.val_batches = data.val_rows.split(self.classifier.batch_size(plan.device))
        self.val_labels = data.y[data.val_rows].cpu()

    def scaled(self, burst: Burst) -> Burst:
        x = burst.x if burst.draws is None else self.plan.augmentation.apply(burst.x, burst.draws)
        return burst._replace(x=self.classifier.scale(x))

    def record_steps(self, step: int, stepped: Stepped) -> None:
        """The totals stay on the device: reading them would make the processor wait for a GPU."""
        state, (totals, first_loss) = self.state, stepped
        if not state.stopped_by:  # in a stack it goes on stepping with the others, to no effect
            state.step, state.totals = step, totals if state.totals is None else state.totals.to(totals) + totals
            state.first_loss = first_loss if state.first_loss is None else state.first_loss

    def val_logits(self, batch: int) -> Tensor:
        return self.classifier(self.data.x.index_select(0, self.val_batches[batch]).to(self.plan.device))

    def record_validation(self, logits: Tensor) -> None:
        plan, state = self.plan, self.state
        assert state.totals is not None
        (loss, correct, examples), state.totals = state.totals.tolist(), None
        val_loss = self.loss(logits, self.val_labels.to(logits.device)).item()
        labels, logits = self.val_labels.numpy(), logits.cpu()
        log_probs = torch.from_numpy(logits.numpy() + plan.unweighting.astype(float)).log_softmax(1).numpy()
        if not math.isfinite(loss + log_probs.sum()):
            raise Diverged(f"the loss is no longer a number at step {state.step:,}")
        predicted = (log_probs + offsets_for_metric(plan.metric, plan.counts, labels, log_probs)).argmax(1)
        point = {
            "step": state.step,
            "epoch": state.step / self.batches.per_epoch,
            "train_loss": loss / examples,
            "train_accuracy": correct / examples,
            "val_loss": val_loss,
            "val_accuracy": float(np.mean(labels == logits.numpy().argmax(1))),  # as in training
            "val_score": score(plan.metric, labels, log_probs, plan.positive, predicted),
        }
        state.history.append(point)
        self._keep_or_stop(point)

    def _keep_or_stop(self, point: dict[str, float]) -> None:
        plan, state = self.plan, self.state
        best, latest = state.history[state.best], len(state.history) - 1
        old, new = (
            -own["val_loss"] if plan.keep == "loss" else merit(plan.metric, own["val_score"], own["val_loss"])
            for own in (best, point)
        )
        if new > old:
            state.best = latest
        if plan.target is not None and direction(plan.metric) * (point["val_score"] - plan.target) >= 0:
            state.stopped_by = "target"
        elif plan.patience is not None and latest - state.best >= plan.patience:
            state.stopped_by = "patience"
        is_kept = bool(state.stopped_by) if plan.keep == "last" else state.best == latest
        if is_kept:
            state.best_weights = self.weights()

    def weights(self) -> dict[str, Tensor]:
        plain = {"memory_format": torch.contiguous_format, "copy": True}
        return {name: tensor.to("cpu", **plain) for name, tensor in self.classifier.state_dict().items()}
