"""What this machine offers, and how a second process behaves on it."""

import multiprocessing
import os
import signal
from threading import Thread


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
