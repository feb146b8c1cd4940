"""Chooses the device, the precision and the use of the cores."""

import ctypes
import os
import platform
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal

import torch

from steadfit.errors import SettingError
from steadfit.machine import cores
from steadfit.schema.run import RunSettings
from steadfit.train.process_group import launcher

HEAVY_STEP = 100e6  # multiplications in a batch's forward pass. Below this, threads and bf16 cost more than they gain.
TRY_CARDS = """
import sys, torch
try:
    for card in sys.argv[1:]:
        torch.ones(1, device=f"cuda:{card}").add(1).item()
except Exception as error:
    print(str(error).strip().splitlines()[0].split(". ")[0].rstrip("."))
    sys.exit(1)
"""


@dataclass(frozen=True)
class Hardware:
    device: str
    precision: Literal["float32", "bf16"]
    threads: int  # changes the last bits of the weights, so it never depends on the number of seeds
    workers: int  # fits side by side

    @property
    def description(self) -> dict[str, str]:
        processor = f"{torch.cpu.get_capabilities()['cpu_name']}, {cores()} cores"
        name = torch.cuda.get_device_name() if self.device == "cuda" else processor
        return {"device": self.device, "hardware": name, "precision": self.precision, "threads": str(self.threads)}


def choose_hardware(settings: RunSettings, multiplications: int, fits: int) -> Hardware:
    device = choose_device(settings)
    heavy = multiplications * settings.batch_size >= HEAVY_STEP or settings.has_backbone
    precision = settings.precision
    if precision == "auto":
        precision = "bf16" if heavy and settings.has_network and _has_bf16(device) else "float32"
    available = min(cores(), torch.get_num_threads()) if "OMP_NUM_THREADS" in os.environ else cores()
    alone = settings.devices * settings.nodes == 1
    side_by_side = alone and device == "cpu" and not heavy and sys.platform == "linux"  # elsewhere, forking is not safe
    workers = min(available, fits) if side_by_side else 1
    return Hardware(device, precision, threads=available if heavy else 1, workers=workers)


def choose_device(settings: RunSettings) -> str:
    device = _device(settings) if settings.has_network or settings.has_backbone else "cpu"
    if device != "cuda":
        # Lightning and torch's optimizers start CUDA whenever they see a card. That fails on one that torch cannot
        # use, and in a forked worker.
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
    present = {"cpu": settings.devices, "cuda": torch.cuda.device_count(), "mps": 1}[device]
    if settings.devices > present:
        raise SettingError(f"is {settings.devices}, but torch finds {present} {device} devices here.", "devices")
    return device


def _device(settings: RunSettings) -> str:
    accelerator = settings.accelerator
    if accelerator in ("auto", "gpu", "cuda") and (count := torch.cuda.device_count()):
        cluster = launcher() if settings.devices > 1 else None
        cards = [cluster.local_rank()] if cluster else range(settings.devices)
        if (cause := _why_unusable(*(card for card in cards if card < count))) is None:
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


@cache
def _why_unusable(*cards: int) -> str | None:
    """torch also counts a card that is too old for it. Another process tries it, since CUDA cannot be shut down."""
    command = [sys.executable, "-P", "-c", TRY_CARDS, *map(str, cards)]
    trial = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    return (trial.stdout.strip() or f"a trial ended with code {trial.returncode}") if trial.returncode else None


def _has_bf16(device: str) -> bool:
    """Without instructions of its own, bf16 is many times slower than float32."""
    if device == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return device == "cpu" and bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def tune_process(threads: int) -> None:
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)  # Adam's averages decay into denormal numbers, which some processors crawl through
    torch.backends.cudnn.benchmark = True
    if platform.libc_ver()[0] == "glibc":
        # glibc hands large blocks back to the system at once, so every step would fault its activations in again.
        m_trim_threshold, m_mmap_max = -1, -4
        ctypes.CDLL(None).mallopt(m_trim_threshold, 2**31 - 1)
        ctypes.CDLL(None).mallopt(m_mmap_max, 0)


def place_data(tensors: Sequence[torch.Tensor], device: str) -> Sequence[torch.Tensor]:
    """Keep the data on a CUDA card if it takes less than half of the free memory. Else bursts are copied as needed."""
    if device == "cuda" and sum(tensor.nbytes for tensor in tensors) < torch.cuda.mem_get_info()[0] / 2:
        return [tensor.to(device) for tensor in tensors]
    return tensors
