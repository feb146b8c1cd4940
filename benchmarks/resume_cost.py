"""The share of training time that goes on resume points. In a project: `python benchmarks/resume_cost.py RUN`."""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from steadfit import paths
from steadfit.schema.run import RunSettings
from steadfit.data.store import Store
from steadfit.train.assemble import assemble
from steadfit.train.fit import fit
from steadfit.train.hardware import tune_process
from steadfit.train.learner import Learner
from steadfit.train.checkpoint import Checkpoint

saves: list[float] = []


class TimedPoint(Checkpoint):
    def save(self, learner: Learner) -> None:
        began = time.perf_counter()
        super().save(learner)
        saves.append(time.perf_counter() - began)


settings = RunSettings.read(paths.run_config(sys.argv[1]))
job = assemble(settings, Store(paths.PROCESSED / settings.dataset), sys.argv[1])
tune_process(job.hardware.threads)
with TemporaryDirectory(dir="build") as scratch:
    seconds = fit(job.plan, job.data, 0, lambda _: None, TimedPoint(Path(scratch, "point.pt"), "")).state.seconds
print(f"{len(saves)} resume points took {sum(saves):.2f} s, which is {sum(saves) / seconds:.1%} of {seconds:.1f} s")
