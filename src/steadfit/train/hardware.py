"""Chooses the device, the precision and the use of the cores."""

import ctypes
import os
import platform
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch

from steadfit.errors import SettingError
from steadfit.machine import cores
from steadfit.schema.run import RunSettings

HEAVY_STEP = 100e6  # multiplications in a batch's forward pass. Below this, threads and bf16 cost more than they gain.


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
    heavy = multiplications * settings.batch_size >= HEAVY_STEP
    precision = settings.precision
    if precision == "auto":
        precision = "bf16" if heavy and _has_bf16(device) else "float32"
    available = min(cores(), torch.get_num_threads()) if "OMP_NUM_THREADS" in os.environ else cores()
    alone = settings.devices * settings.nodes == 1
    side_by_side = alone and device == "cpu" and not heavy and sys.platform == "linux"  # elsewhere, forking is not safe
    workers = min(available, fits) if side_by_side else 1
    return Hardware(device, precision, threads=available if heavy else 1, workers=workers)


def choose_device(settings: RunSettings) -> str:
    device = _device(settings.accelerator)
    present = {"cpu": settings.devices, "cuda": torch.cuda.device_count(), "mps": 1}[device]
    if settings.devices > present:
        raise SettingError(f"is {settings.devices}, but torch finds {present} {device} devices here.", "devices")
    return device


def _device(accelerator: str) -> str:
    if accelerator == "cpu":
        return "cpu"
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    for device, is_present in present.items():
        if is_present and accelerator in ("auto", "gpu", device):
            return device
    if accelerator == "auto":
        return "cpu"
    raise SettingError(f"is `{accelerator}`, but torch finds no such device here. Use `auto` or `cpu`.", "accelerator")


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
