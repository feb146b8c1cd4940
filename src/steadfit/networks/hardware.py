"""Chooses the device, the precision and the use of the cores."""

from __future__ import annotations

import ctypes
import os
import platform
import subprocess
import sys
from functools import cache
from typing import TYPE_CHECKING, Literal, TypeVar

import torch

from steadfit.errors import SettingError
from steadfit.machine import Hardware, allowed_threads, on_one_thread
from steadfit.networks.process_group import launcher

if TYPE_CHECKING:
    from steadfit.schema.run import TorchRun

# Multiplications in a batch's forward pass:
HEAVY_STEP = 100e6  # below this, threads and bf16 cost more than they gain
GPU_STEP = 10e6  # below this, a step on one core is over in the time that a GPU takes to start its operations

Network = TypeVar("Network", bound=torch.nn.Module)

TRY_CARDS = """
import sys, torch
try:
    for card in sys.argv[1:]:
        torch.ones(1, device=f"cuda:{card}").add(1).item()
except Exception as error:
    print(str(error).strip().splitlines()[0].split(". ")[0].rstrip("."))
    sys.exit(1)
"""


def choose_hardware(
    settings: TorchRun, step: float, folds: int, precision: Literal["auto", "float32", "bf16"] = "float32"
) -> Hardware:
    """`step` is the number of multiplications in a batch's forward pass."""
    is_heavy = step >= HEAVY_STEP
    is_one_process = settings.processes == (1, 1)
    workers = on_one_thread(len(settings.seeds) * folds).workers if is_one_process and not is_heavy else 1
    # A later cell may need the GPU, so a grid decides by itself.
    forks_on_cpu = workers > 1 and not settings.shares_process
    device = choose_device(settings, is_small=is_one_process and step < GPU_STEP, forks_on_cpu=forks_on_cpu)
    if precision == "auto":
        precision = "bf16" if is_heavy and has_bf16(device) else "float32"
    return Hardware(device, precision, allowed_threads() if is_heavy else 1, workers if device == "cpu" else 1)


def choose_device(settings: TorchRun, is_small: bool = False, forks_on_cpu: bool = False) -> str:
    devices, _ = settings.processes
    prefers_cpu = is_small and settings.accelerator == "auto"
    best = "cpu" if prefers_cpu and forks_on_cpu else _device(settings.accelerator, devices)
    if best != "cuda":
        # Lightning and torch's optimizers start CUDA whenever they see a card. That fails on one that torch cannot
        # use, and in a forked worker. CUDA reads this variable once, so it hides the card from every later fit of
        # this process too. That is why a small network alone is no reason to hide it.
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
    device = "cpu" if prefers_cpu else best
    present = {"cpu": devices, "cuda": torch.cuda.device_count(), "mps": 1}[device]
    if devices > present:
        raise SettingError(f"is {devices}, but torch finds {present} {device} devices here.", "devices")
    return device


def _device(accelerator: str, devices: int) -> str:
    count = torch.cuda.device_count() if accelerator in ("auto", "gpu", "cuda") else 0
    if count:
        cluster = launcher() if devices > 1 else None
        cards = [cluster.local_rank()] if cluster else range(devices)
        cause = why_unusable(*(card for card in cards if card < count))
        if cause is None:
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


def has_bf16(device: str) -> bool:
    """Whether the device has instructions for bf16. Emulated, it is many times slower than float32."""
    if device == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return device == "cpu" and bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def tune_process(threads: int) -> None:
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)  # Adam's averages decay into denormal numbers, which some processors crawl through
    use_exact_convolutions()
    if platform.libc_ver()[0] == "glibc":
        # glibc hands large blocks back to the system at once, so every step would fault its activations in again.
        m_trim_threshold, m_mmap_max = -1, -4
        ctypes.CDLL(None).mallopt(m_trim_threshold, 2**31 - 1)
        ctypes.CDLL(None).mallopt(m_mmap_max, 0)


def has_gpu() -> bool:
    """Whether torch sees a GPU. Asking does not start CUDA."""
    return bool(torch.cuda.device_count()) or torch.backends.mps.is_available()


def placed(network: Network, device: str) -> Network:
    """Moves the network to `device`. With `best`, that is a GPU if one works, and otherwise the CPU."""
    if device == "best":
        has_cuda = torch.cuda.device_count() and why_unusable(0) is None
        try:
            return placed(network, "cuda" if has_cuda else "mps" if torch.backends.mps.is_available() else "cpu")
        except RuntimeError:  # the GPU is full, as it may be beside a training
            device = "cpu"
    if device == "cuda":
        use_exact_convolutions()
    return network.to(device)


@cache
def why_unusable(*cards: int) -> str | None:
    """Returns why torch cannot use these cards, or None. It also counts a card that is too old for it.

    Another process tries them, since CUDA cannot be shut down once it has started.
    """
    command = [sys.executable, "-P", "-c", TRY_CARDS, *map(str, cards)]
    trial = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if trial.returncode == 0:
        return None
    return trial.stdout.strip() or f"a trial ended with code {trial.returncode}"


def use_exact_convolutions() -> None:
    """Left alone, cuDNN rounds float32 to TF32's ten bits, and may pick algorithms whose sums vary from run to run."""
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = False
    torch.backends.cudnn.deterministic = True
