"""The share of training time that goes on checkpoints. In a project: `python benchmarks/checkpoint_cost.py RUN`."""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from steadfit import paths
from steadfit.data.store import Store
from steadfit.networks.checkpoint import Checkpoint, State
from steadfit.networks.monitor import Monitor
from steadfit.schema.run import RunSettings
from steadfit.stages.train.fitting import fit, prepare

saves: list[float] = []
save = Checkpoint.save


def timed_save(checkpoint: Checkpoint, state: State) -> None:
    began = time.perf_counter()
    save(checkpoint, state)
    saves.append(time.perf_counter() - began)


Checkpoint.save = timed_save
settings = RunSettings.read(paths.run_config(sys.argv[1]))
estimator, folds = prepare(settings, Store(paths.PROCESSED / settings.dataset))
with TemporaryDirectory(dir="build") as scratch:
    seconds = fit(estimator, folds, 0, 0, Monitor(checkpoint=Path(scratch, "point.pt")))[1].seconds
print(f"{len(saves)} checkpoints took {sum(saves):.2f} s, which is {sum(saves) / seconds:.1%} of {seconds:.1f} s")
