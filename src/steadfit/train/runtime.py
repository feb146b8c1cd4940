"""Sets this process up for training."""

import ctypes
import platform
from collections.abc import Sequence

import torch

from steadfit.models.gpu import use_exact_convolutions


def tune_process(threads: int) -> None:
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)  # Adam's averages decay into denormal numbers, which some processors crawl through
    use_exact_convolutions()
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


def has_bf16(device: str) -> bool:
    """Without instructions of its own, bf16 is many times slower than float32."""
    if device == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return device == "cpu" and bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
