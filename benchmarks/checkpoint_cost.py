"""The share of training time that goes on checkpoints. In a project: `python benchmarks/checkpoint_cost.py RUN`."""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from steadfit import paths
from steadfit.data.store import Store
from steadfit.schema.run import RunSettings
from steadfit.models.training.checkpoint import Checkpoint
from steadfit.train.job import Job
from steadfit.train.learner import Learner

saves: list[float] = []


class TimedCheckpoint(Checkpoint):
    def save(self, learner: Learner) -> None:
        began = time.perf_counter()
        super().save(learner)
        saves.append(time.perf_counter() - began)


settings = RunSettings.read(paths.run_config(sys.argv[1]))
job = Job(settings, Store(paths.PROCESSED / settings.dataset))
with TemporaryDirectory(dir="build") as scratch:
    seconds = job.run(0, [0], lambda _: None, TimedCheckpoint(Path(scratch, "point.pt"), ""))[0].seconds
print(f"{len(saves)} checkpoints took {sum(saves):.2f} s, which is {sum(saves) / seconds:.1%} of {seconds:.1f} s")
