"""Shows in the terminal how a run's training is going."""

import os
from typing import Any

from tabulate import tabulate
from tqdm import tqdm

from steadfit import paths
from steadfit.files import text_hash
from steadfit.metrics import Metric
from steadfit.report.wording import count
from steadfit.schema.model import Fit, Layer, mean_point

SHOWN_LAYERS = 30
ESTIMATE_AFTER_SECONDS = 3
STOPS = {
    "budget": "",
    "patience": ", stopped for lack of progress",
    "target": ", stopped on reaching the target",
    "callback": ", stopped by a callback",
}

SeedAndFold = tuple[int, int]


def print_new_layers(layers: list[Layer]) -> None:
    """Prints them if this project has never trained such a network. An empty file remembers each that it has."""
    shown = paths.SHOWN_LAYERS / text_hash(repr(layers))[:16]
    if layers and not shown.exists():
        tqdm.write(layer_table(layers))
        shown.parent.mkdir(parents=True, exist_ok=True)
        shown.touch()


def announce_grid(run: str, cells: int, seeds: int, folds: int) -> None:
    where = f" in {folds} folds" if folds > 1 else ""
    print(f"Training {run}: {count(cells, 'cell')}, each with {count(seeds, 'seed')}{where}")


def layer_table(layers: list[Layer]) -> str:
    rows = [(layer.kind, "×".join(map(str, layer.output)), f"{layer.parameters:,}") for layer in layers]
    if len(rows) > SHOWN_LAYERS:
        rows[4:-4] = [(f"... {len(rows) - 8} more", "", "")]
    rows.append(("Total", "", f"{sum(layer.parameters for layer in layers):,}"))
    return tabulate(rows, ["Layer", "Output", "Parameters"], colalign=("left", "right", "right"), disable_numparse=True)


def progress_bar(**options: Any) -> tqdm:
    shown = os.environ.get("STEADFIT_PROGRESS")  # a notebook is no terminal, but draws a bar all the same
    return tqdm(leave=False, disable=False if shown else None, **options)


class Progress:
    def __init__(self, steps: dict[SeedAndFold, int], rounds: int, metric: Metric, final: Metric) -> None:
        """`rounds` fits train one after another. `metric` scores the learning curves, and `final` a finished fit."""
        self.steps, self.rounds, self.metric, self.final = steps, rounds, metric, final
        self.folds = len({fold for _, fold in steps})
        self.done: dict[SeedAndFold, int] = {}
        self.finished: dict[int, list[tuple[Fit, float]]] = {}  # by seed
        self.timed_from: dict[SeedAndFold, tuple[int, float]] = {}
        self.estimated = False
        self.bar = progress_bar(total=sum(steps.values()), unit="step")

    def show(
        self, key: SeedAndFold, step: int, seconds: float, points: list[dict[str, float]], message: str | None
    ) -> None:
        seed, fold = key
        name = f"Seed {seed}" + (f", fold {fold}" if self.folds > 1 else "")
        if message:
            self.bar.write(f"{name} {message}.")
        if points:
            score = self.metric.show(points[-1]["val_score"])
            self.bar.set_postfix_str(f"{name}: {self.metric.title} {score}", False)
        if key in self.done and not self.estimated:
            first_step, first_seconds = self.timed_from.setdefault(key, (step, seconds))  # the first steps are slow
            if seconds - first_seconds >= ESTIMATE_AFTER_SECONDS and step > first_step:
                total = (seconds - first_seconds) / (step - first_step) * self.steps[key] * self.rounds
                self.bar.write(f"Estimated total training time: {tqdm.format_interval(total)}")
                self.estimated = True
        self._advance(key, step)

    def finish(self, fit: Fit, seconds: float) -> None:
        """Prints a seed's score once all of its folds have finished."""
        key = fit.seed, fit.fold
        self._advance(key, self.steps[key])
        of_seed = self.finished.setdefault(fit.seed, [])
        of_seed.append((fit, seconds))
        if len(of_seed) < self.folds:
            return
        kept = mean_point([each.kept for each, _ in of_seed])
        if not kept.step:
            when = "from the probe, which fine-tuning did not beat, "
        else:
            when = f"at epoch {kept.epoch:.4g}, " if self.steps[key] > 1 else ""
        note = STOPS[fit.stopped_by] if self.folds == 1 else f" for {self.folds} folds"
        self.bar.write(
            f"Seed {fit.seed}: validation {self.final.title} {self.final.show(kept.val_score)} "
            f"{when}in {sum(taken for _, taken in of_seed):.1f} s{note}"
        )

    def _advance(self, key: SeedAndFold, step: int) -> None:
        self.bar.update(step - self.done.get(key, 0))
        self.done[key] = step
