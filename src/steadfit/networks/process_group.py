"""The processes that train one model together, through Lightning's DDP."""

import os
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as distributed
from torch import Tensor

T = TypeVar("T")

SLURM_SHELL = "SLURM_PTY_PORT"  # set in the shell of `srun --pty`, and in one that `salloc` opens on a node


@dataclass(frozen=True)
class ProcessGroup:
    devices: int = 1  # on each node
    nodes: int = 1

    @property
    def size(self) -> int:
        return self.devices * self.nodes

    @property
    def rank(self) -> int:
        return distributed.get_rank() if self.size > 1 else 0

    def trainer_arguments(self) -> dict[str, Any]:
        from pytorch_lightning.plugins.environments import LightningEnvironment

        if self.size == 1:
            return {"devices": 1, "plugins": [LightningEnvironment()]}  # also inside a SLURM job of many tasks
        strategy = "ddp_find_unused_parameters_true"  # plain DDP waits for a gradient of every weight, at every step
        return {"devices": self.devices, "num_nodes": self.nodes, "strategy": strategy, "plugins": [launcher()]}

    def join(self, device: str) -> None:
        if distributed.is_initialized():
            return
        cluster = launcher()
        if device == "cuda":
            torch.cuda.set_device(cluster.local_rank())
        os.environ.update(MASTER_ADDR=cluster.main_address, MASTER_PORT=str(cluster.main_port))
        backend = "nccl" if device == "cuda" else "gloo"
        distributed.init_process_group(backend, rank=cluster.global_rank(), world_size=cluster.world_size())

    def sum(self, tensor: Tensor) -> Tensor:
        if self.size > 1:
            distributed.all_reduce(tensor)
        return tensor

    def gather(self, value: T) -> list[T]:
        """Returns every process's value, by rank."""
        values = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value)
        return values


def launcher() -> Any:
    """Returns Lightning's view of the cluster if torchrun or srun started this process, or else None."""
    # An interactive shell is a step of the job too, but what is typed there starts only once.
    by_slurm = {"SLURM_STEP_ID", "SLURM_NTASKS"} <= set(os.environ) and SLURM_SHELL not in os.environ
    if not (by_slurm or distributed.is_torchelastic_launched()):
        return None
    from pytorch_lightning.plugins import environments  # Lightning takes seconds to import

    if environments.TorchElasticEnvironment.detect():
        return environments.TorchElasticEnvironment()
    return environments.SLURMEnvironment(auto_requeue=False)
