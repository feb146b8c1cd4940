"""Starts the `train` stage anew, once for each device, under torchrun or SLURM."""

import os
import subprocess
import sys

from steadfit.errors import SettingError, UserError
from steadfit.networks.process_group import SLURM_SHELL, ProcessGroup, launcher

# A process that fails has said why, and torchrun would bury that under a traceback of its own.
TORCHRUN = """
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
from torch.distributed.run import main
try:
    main()
except ChildFailedError:
    raise SystemExit(1)
"""


def is_launched(group: ProcessGroup) -> bool:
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


def launch(group: ProcessGroup) -> None:
    if group.nodes > 1 and "SLURM_JOB_ID" in os.environ:
        starter = ["srun", "--kill-on-bad-exit", f"--nodes={group.nodes}", f"--ntasks-per-node={group.devices}"]
        if "SLURM_STEP_ID" in os.environ:  # this shell's own step holds the job's resources, and has its own count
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
