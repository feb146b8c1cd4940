"""Chooses the device, the precision and the use of the cores."""

import math
import os
import sys
from dataclasses import dataclass
from typing import Literal

import torch

from steadfit.errors import SettingError
from steadfit.machine import cores
from steadfit.models.gpu import why_unusable
from steadfit.schema.run import RunSettings
from steadfit.train.process_group import launcher
from steadfit.train.runtime import has_bf16

# Multiplications in a batch's forward pass:
HEAVY_STEP = 100e6  # below this, threads and bf16 cost more than they gain
GPU_STEP = 10e6  # below this, a step on one core is over in the time that a GPU takes to start its operations
STACK_STEP = 10e6  # of a stack's folds together. Beyond it they no longer gain from sharing each operation.
USUAL_SEEDS = 3


@dataclass(frozen=True)
class Hardware:
    device: str
    precision: Literal["float32", "bf16"]
    threads: int  # changes the last bits of the weights, so it never depends on the number of seeds
    workers: int  # fits side by side
    stack: int  # the most folds that should train at once. It too changes the last bits.

    @property
    def description(self) -> dict[str, str]:
        processor = f"{torch.cpu.get_capabilities()['cpu_name']}, {cores()} cores"
        name = torch.cuda.get_device_name() if self.device == "cuda" else processor
        return {"device": self.device, "hardware": name, "precision": self.precision, "threads": str(self.threads)}


def choose_hardware(settings: RunSettings, multiplications: int, folds: int) -> Hardware:
    step = math.inf if settings.has_backbone else multiplications * settings.batch_size
    heavy, alone = step >= HEAVY_STEP, settings.devices * settings.nodes == 1
    available = min(cores(), torch.get_num_threads()) if "OMP_NUM_THREADS" in os.environ else cores()
    may_fork = alone and not heavy and sys.platform == "linux"  # elsewhere, forking is not safe
    cpu_workers = min(available, len(settings.seeds) * folds) if may_fork else 1
    device = choose_device(settings, is_small=alone and step < GPU_STEP, forks_on_cpu=cpu_workers > 1)
    precision = settings.precision
    if precision == "auto":
        precision = "bf16" if heavy and settings.has_network and has_bf16(device) else "float32"
    side_by_side = may_fork and device == "cpu"
    workers = cpu_workers if side_by_side else 1
    # A core of its own serves a fold better still, so only those that would wait for one share a stack.
    waiting = math.ceil(USUAL_SEEDS * folds / (cores() if side_by_side else 1))
    stack = max(1, min(waiting, int(STACK_STEP / max(step, 1))))
    return Hardware(device, precision, threads=available if heavy else 1, workers=workers, stack=stack)


def choose_device(settings: RunSettings, is_small: bool = False, forks_on_cpu: bool = False) -> str:
    if not (settings.has_network or settings.has_backbone):
        return "cpu"
    prefers_cpu = is_small and settings.accelerator == "auto"
    best = "cpu" if prefers_cpu and forks_on_cpu else _device(settings)
    if best != "cuda":
        # Lightning and torch's optimizers start CUDA whenever they see a card. That fails on one that torch cannot
        # use, and in a forked worker. CUDA reads this variable once, so it hides the card from every later fit of
        # this process too. That is why a small network alone is no reason to hide it.
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
    device = "cpu" if prefers_cpu else best
    present = {"cpu": settings.devices, "cuda": torch.cuda.device_count(), "mps": 1}[device]
    if settings.devices > present:
        raise SettingError(f"is {settings.devices}, but torch finds {present} {device} devices here.", "devices")
    return device


def _device(settings: RunSettings) -> str:
    accelerator = settings.accelerator
    if accelerator in ("auto", "gpu", "cuda") and (count := torch.cuda.device_count()):
        cluster = launcher() if settings.devices > 1 else None
        cards = [cluster.local_rank()] if cluster else range(settings.devices)
        if (cause := why_unusable(*(card for card in cards if card < count))) is None:
            return "cuda"
        problem = (
            f"torch {torch.__version__} cannot use this machine's GPU: {cause}. "
            "Update the driver, or install a build of torch that suits the card (see pytorch.org)."
        )
        if accelerator != "auto":
            raise SettingError(f"is `{accelerator}`, but {problem} Or use `auto` or `cpu`.", "accelerator")
        print(f"warning: training on the CPU, because {problem}", file=sys.stderr)
    if accelerator in ("auto", "gpu", "mps") and torch.backends.mps.is_available():
        return "mps"
    if accelerator in ("auto", "cpu"):
        return "cpu"
    raise SettingError(f"is `{accelerator}`, but torch finds no such device here. Use `auto` or `cpu`.", "accelerator")
