"""Shows how a run's training is going."""

from tqdm import tqdm

from steadfit.bundle.manifest import SeedResult
from steadfit.train.fit import FitEvent

ESTIMATE_AFTER_SECONDS = 3
STOPS = {"budget": "", "patience": ", stopped for lack of progress", "target": ", stopped on reaching the target"}


class Progress:
    def __init__(self, seeds: int, steps: int, workers: int, metric: str) -> None:
        self.steps, self.metric = steps, metric.replace("_", " ")
        self.rounds = -(-seeds // workers)
        self.done: dict[int, int] = {}
        self.timed_from: dict[int, FitEvent] = {}
        self.estimated = False
        self.bar = tqdm(total=seeds * steps, unit="step", leave=False, disable=None)

    def show(self, news: FitEvent) -> None:
        if news.remark:
            self.bar.write(f"Seed {news.seed} {news.remark}.")
        if news.points:
            self.bar.set_postfix_str(f"seed {news.seed}: {self.metric} {news.points[-1]['val_score']:.2%}", False)
        if news.seed in self.done and not self.estimated:
            self._estimate(news)
        self._advance(news.seed, news.step)

    def finish(self, result: SeedResult, seconds: float) -> None:
        self._advance(result.seed, self.steps)
        kept = result.kept
        self.bar.write(
            f"Seed {result.seed}: validation {self.metric} {kept.val_score:.2%} at epoch {kept.epoch:.4g}, "
            f"{seconds:.1f} s{STOPS[result.stopped_by]}"
        )

    def _advance(self, seed: int, step: int) -> None:
        self.bar.update(step - self.done.get(seed, 0))
        self.done[seed] = step

    def _estimate(self, news: FitEvent) -> None:
        first = self.timed_from.setdefault(news.seed, news)  # the first steps are slow, and are left out
        if news.seconds - first.seconds >= ESTIMATE_AFTER_SECONDS and news.step > first.step:
            seconds = (news.seconds - first.seconds) / (news.step - first.step) * self.steps * self.rounds
            self.bar.write(f"Estimated total training time: {tqdm.format_interval(seconds)}")
            self.estimated = True
