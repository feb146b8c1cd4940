"""Several processes that train one model together, one for each device: how they start, and how they agree.

torch is imported inside the functions, since trees and linear models train without it.
"""

import os
import subprocess
import sys
from typing import TYPE_CHECKING, TypeVar

from steadfit.errors import SettingError, UserError
from steadfit.schema.run import RunSettings, TorchRun

if TYPE_CHECKING:
    from steadfit.networks.process_group import ProcessGroup

T = TypeVar("T")

# A process that fails has said why, and torchrun would bury that under another traceback.
TORCHRUN = """
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
from torch.distributed.run import main
try:
    main()
except ChildFailedError:
    raise SystemExit(1)
"""


def ran_in_other_processes(settings: RunSettings) -> bool:
    """Runs this command anew once for each device, unless there is only one or that has been done. True if it did."""
    if not isinstance(settings, TorchRun) or is_launched(_group(settings)):
        return False
    from steadfit.networks.hardware import choose_device

    choose_device(settings)  # so that a missing device is reported once, and not by every process
    launch(_group(settings))
    return True


def is_first_process(settings: RunSettings) -> bool:
    return settings.processes == (1, 1) or _group(settings).rank == 0


def broadcast(settings: RunSettings, value: T) -> T:
    """Returns the first process's value in every process. All of them must call it."""
    return value if settings.processes == (1, 1) else _group(settings).gather(value)[0]


def _group(settings: RunSettings) -> "ProcessGroup":
    from steadfit.networks.process_group import ProcessGroup

    return ProcessGroup(*settings.processes)


def is_launched(group: "ProcessGroup") -> bool:
    """Whether as many processes are running as the group needs."""
    from steadfit.networks.process_group import SLURM_SHELL, launcher

    if SLURM_SHELL in os.environ and os.environ.get("SLURM_PROCID", "0") != "0":
        raise UserError("srun started this training more than once. In an interactive shell, leave out `srun`.")
    try:
        cluster = launcher()
    except RuntimeError as error:  # Lightning checks SLURM's options
        raise UserError(str(error)) from None
    started = cluster.world_size() if cluster else 1
    if started not in (1, group.size):
        raise SettingError(f"is set for {group.size} processes (`devices` × `nodes`), but {started} were started.")
    return started == group.size


def launch(group: "ProcessGroup") -> None:
    """Starts the group's processes under SLURM or torchrun, and waits for them."""
    from steadfit.networks.process_group import SLURM_SHELL

    if group.nodes > 1 and "SLURM_JOB_ID" in os.environ:
        starter = ["srun", "--kill-on-bad-exit", f"--nodes={group.nodes}", f"--ntasks-per-node={group.devices}"]
        if "SLURM_STEP_ID" in os.environ:  # an interactive shell is a step that holds the job's resources already
            starter += ["--overlap", f"--ntasks={group.size}"]
    else:
        if group.nodes > 1 and not {"PET_MASTER_ADDR", "PET_NODE_RANK"} <= set(os.environ):
            raise UserError("outside SLURM, set PET_MASTER_ADDR and PET_NODE_RANK on each node.", "nodes")
        where = [f"--nnodes={group.nodes}"] if group.nodes > 1 else ["--standalone", "--local-addr=127.0.0.1"]
        torchrun = [sys.executable, "-P", "-c", TORCHRUN]
        starter = [*torchrun, *where, f"--nproc-per-node={group.devices}", "--no-python"]
    environment = {name: value for name, value in os.environ.items() if name != SLURM_SHELL}
    environment.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")  # DDP warns when every weight does get a gradient
    with subprocess.Popen([*starter, sys.executable, *sys.orig_argv[1:]], env=environment) as process:
        try:
            if process.wait():
                raise UserError("a training process failed. Its message is above.")
        finally:
            process.terminate()
