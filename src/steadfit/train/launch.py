"""Starts the `train` stage anew, once for each device, under torchrun or SLURM."""

import os
import subprocess
import sys

from steadfit.errors import UserError
from steadfit.train.process_group import ProcessGroup, launcher


def is_launched(team: ProcessGroup, place: str) -> bool:
    try:
        cluster = launcher()
    except RuntimeError as error:  # Lightning checks SLURM's options
        raise UserError(f"{place}: {error}") from None
    started = cluster.world_size() if cluster else 1
    if started not in (1, team.size):
        raise UserError(f"{place} is set for {team.size} processes (`devices` × `nodes`), but {started} were started.")
    return started == team.size


def launch(team: ProcessGroup, place: str) -> None:
    if team.nodes > 1 and "SLURM_JOB_ID" in os.environ:
        starter = ["srun", "--kill-on-bad-exit", f"--nodes={team.nodes}", f"--ntasks-per-node={team.devices}"]
    else:
        if team.nodes > 1 and not {"PET_MASTER_ADDR", "PET_NODE_RANK"} <= set(os.environ):
            raise UserError(f"{place}.nodes: outside SLURM, set PET_MASTER_ADDR and PET_NODE_RANK on each node.")
        where = [f"--nnodes={team.nodes}"] if team.nodes > 1 else ["--standalone", "--local-addr=127.0.0.1"]
        starter = [
            sys.executable,
            "-m",
            "torch.distributed.run",
            *where,
            f"--nproc-per-node={team.devices}",
            "--no-python",
        ]
    with subprocess.Popen([*starter, sys.executable, *sys.orig_argv[1:]]) as process:
        try:
            if process.wait():
                raise UserError(f"{place}: a training process failed. Its message is above.")
        finally:
            process.terminate()
