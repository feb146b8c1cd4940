"""Finds a GPU that torch can use, and holds it to the arithmetic of the CPU."""

import subprocess
import sys
from functools import cache
from typing import TypeVar

import torch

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


def has_gpu() -> bool:
    """It counts the cards without starting CUDA."""
    return bool(torch.cuda.device_count()) or torch.backends.mps.is_available()


def placed(network: Network, device: str) -> Network:
    """On `device`, which may be `best`."""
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
    """torch also counts a card that is too old for it. Another process tries it, since CUDA cannot be shut down."""
    command = [sys.executable, "-P", "-c", TRY_CARDS, *map(str, cards)]
    trial = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    return (trial.stdout.strip() or f"a trial ended with code {trial.returncode}") if trial.returncode else None


def use_exact_convolutions() -> None:
    """Left alone, cuDNN rounds float32 to TF32's ten bits, and may pick algorithms whose sums vary from run to run."""
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = False
    torch.backends.cudnn.deterministic = True
