"""Shows in the terminal how a run's training is going."""

from tabulate import tabulate
from tqdm import tqdm

from steadfit.metrics import Measure
from steadfit.report.wording import metric_name, show
from steadfit.schema.model import Fit, Layer, mean_point

SHOWN_LAYERS = 30
ESTIMATE_AFTER_SECONDS = 3
STOPS = {"budget": "", "patience": ", stopped for lack of progress", "target": ", stopped on reaching the target"}

Task = tuple[int, tuple[int, ...]]  # a seed, and those of its folds that train at once


def layer_table(layers: list[Layer], parameters: int) -> str:
    rows = [(layer.kind, "×".join(map(str, layer.output)), f"{layer.parameters:,}") for layer in layers]
    if len(rows) > SHOWN_LAYERS:
        rows[4:-4] = [(f"... {len(rows) - 8} more", "", "")]
    rows.append(("Total", "", f"{parameters:,}"))
    return tabulate(rows, ["Layer", "Output", "Parameters"], colalign=("left", "right", "right"), disable_numparse=True)


class Progress:
    def __init__(self, steps: dict[Task, int], workers: int, metric: Measure, final: Measure) -> None:
        """`metric` is that of the learning curves, and `final` that of a finished fit."""
        self.steps, self.metric, self.final = steps, metric, final
        self.folds = len({fold for _, folds in steps for fold in folds})
        self.rounds = -(-len(steps) // workers)
        self.done: dict[Task, int] = {}
        self.finished: dict[int, list[tuple[Fit, float]]] = {}  # by seed
        self.timed_from: dict[Task, tuple[int, float]] = {}
        self.estimated = False
        self.bar = tqdm(total=sum(steps.values()), unit="step", leave=False, disable=None)

    def show(self, task: Task, step: int, seconds: float, points: list[dict[str, float]], message: str | None) -> None:
        seed, folds = task
        name = f"Seed {seed}" + (f", fold {' and '.join(map(str, folds))}" if len(folds) < self.folds else "")
        if message:
            self.bar.write(f"{name} {message}.")
        if points:
            score = show(self.metric, points[-1]["val_score"])
            self.bar.set_postfix_str(f"{name}: {metric_name(self.metric)} {score}", False)
        if task in self.done and not self.estimated:
            first_step, first_seconds = self.timed_from.setdefault(task, (step, seconds))  # the first steps are slow
            if seconds - first_seconds >= ESTIMATE_AFTER_SECONDS and step > first_step:
                total = (seconds - first_seconds) / (step - first_step) * self.steps[task] * self.rounds
                self.bar.write(f"Estimated total training time: {tqdm.format_interval(total)}")
                self.estimated = True
        self._advance(task, step)

    def finish(self, task: Task, fits: list[tuple[Fit, float]]) -> None:
        """Each fit comes with its seconds."""
        self._advance(task, self.steps[task])
        (own := self.finished.setdefault(task[0], [])).extend(fits)
        if len(own) == self.folds:
            kept = mean_point([fit.kept for fit, _ in own])
            when = f"at epoch {kept.epoch:.4g}, " if self.steps[task] > 1 else ""
            when = when if kept.step else "from the probe, which fine-tuning did not beat, "
            note = STOPS[own[0][0].stopped_by] if self.folds == 1 else f" for {self.folds} folds"
            self.bar.write(
                f"Seed {task[0]}: validation {metric_name(self.final)} {show(self.final, kept.val_score)} "
                f"{when}in {sum(seconds for _, seconds in own):.1f} s{note}"
            )

    def _advance(self, task: Task, step: int) -> None:
        self.bar.update(step - self.done.get(task, 0))
        self.done[task] = step
