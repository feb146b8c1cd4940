"""What this machine offers, and how a second process behaves on it."""

import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from threading import Lock, Thread
from typing import Any, Literal, NamedTuple

_ALL_CORES = Lock()


class Hardware(NamedTuple):
    """How a run uses this machine."""

    device: str
    precision: Literal["float32", "bf16"]
    threads: int  # changes the last bits of the weights, so it never depends on the number of seeds
    workers: int  # fits side by side


def on_one_thread(fits: int) -> Hardware:
    """For so many small fits on the CPU. Only on Linux is it safe to fork, and so to run them side by side."""
    return Hardware("cpu", "float32", threads=1, workers=min(allowed_threads(), fits) if sys.platform == "linux" else 1)


def allowed_threads() -> int:
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(cores(), int(limit) or 1) if limit.isdecimal() else cores()


def cores() -> int:
    """The cores that this process may use, within its affinity and its container's CPU limit."""
    from joblib import cpu_count  # slow to import

    return cpu_count(only_physical_cores=True)


def end_with_parent(on_ctrl_c: signal.Handlers = signal.SIG_IGN) -> None:
    """For a child process. By default it leaves Ctrl-C to the parent, which then ends it."""
    signal.signal(signal.SIGINT, on_ctrl_c)
    Thread(target=_exit_after_parent, daemon=True).start()


def _exit_after_parent() -> None:
    multiprocessing.parent_process().join()  # type: ignore[union-attr]
    os._exit(1)


def side_by_side(work: Callable[[Any], Any], parts: Sequence[Any], alone: Callable[[], Any] = nullcontext) -> list[Any]:
    """One thread for each core takes the parts in turn. Unlike a library's own threads, none waits for a busy core.

    `alone` gives a block in which the work's library keeps to one thread, if it is not NumPy.
    """
    from threadpoolctl import threadpool_limits

    if len(parts) < 2 or not _ALL_CORES.acquire(blocking=False):  # the limit is the whole process's
        return [*map(work, parts)]
    try:
        with threadpool_limits(1, "blas"), alone(), ThreadPoolExecutor(allowed_threads()) as pool:
            return [*pool.map(work, parts)]
    finally:
        _ALL_CORES.release()
