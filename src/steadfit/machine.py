"""This machine's cores, and the threads and child processes that use them."""

import multiprocessing
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from itertools import islice
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from threading import Lock, Thread
from typing import Any, Literal, NamedTuple, Self

Send = Callable[[Any], None]
Work = Callable[[Any, Send], Any]  # takes a job and a way to report progress, and returns the job's result

_ALL_CORES = Lock()


class Hardware(NamedTuple):
    """How a run uses this machine."""

    device: str
    precision: Literal["float32", "bf16"]
    threads: int  # changes the last bits of the weights, so it never depends on the number of seeds
    workers: int  # the number of fits that run at once


def on_one_thread(fits: int) -> Hardware:
    """Returns the hardware for small fits on the CPU. Several run at once only on Linux, where forking is safe."""
    return Hardware("cpu", "float32", threads=1, workers=min(allowed_threads(), fits) if sys.platform == "linux" else 1)


def allowed_threads() -> int:
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(cores(), int(limit) or 1) if limit.isdecimal() else cores()


def cores() -> int:
    """The cores that this process may use, within its affinity and its container's CPU limit."""
    from joblib import cpu_count  # slow to import

    return cpu_count(only_physical_cores=True)


def thread_map(work: Callable[[Any], Any], parts: Sequence[Any], alone: Callable[[], Any] = nullcontext) -> list[Any]:
    """Maps `work` over `parts` with a thread for each core. Unlike a library's threads, none waits for another.

    NumPy is held to one thread meanwhile. `alone` is a context manager that does the same for another library.
    """
    from threadpoolctl import threadpool_limits

    # Thread limits hold for the whole process, so a nested or simultaneous call does its work in turn.
    if len(parts) < 2 or not _ALL_CORES.acquire(blocking=False):
        return [*map(work, parts)]
    try:
        with threadpool_limits(1, "blas"), alone(), ThreadPoolExecutor(allowed_threads()) as pool:
            return [*pool.map(work, parts)]
    finally:
        _ALL_CORES.release()


def _report_death(process: BaseProcess) -> None:
    raise OSError("A worker process was ended from outside. Is memory short?")


class Workers:
    """Starts, watches and ends child processes, each of which calls `work(job, send)` for one job after another.

    They end with the `with` block, or else with this process, however that ends. They leave Ctrl-C to this process.
    A forked one inherits `work` with all that it refers to. A spawned one starts afresh, so `work` must be importable.
    """

    def __init__(self, work: Work, count: int, method: Literal["fork", "spawn"] = "fork", grace: float = 0) -> None:
        """`grace` is the seconds that the processes get to finish between SIGTERM and SIGKILL."""
        self._work, self._count, self._method, self._grace = work, count, method, grace
        self._processes: dict[Connection, BaseProcess] = {}
        self._idle: list[Connection] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        for process in self._processes.values():
            process.terminate()
        deadline = time.monotonic() + self._grace
        for pipe, process in self._processes.items():
            process.join(max(0, deadline - time.monotonic()))
            process.kill()
            process.join()
            pipe.close()

    def run(
        self, jobs: Iterable[Any], receive: Send = print, on_death: Callable[[BaseProcess], None] = _report_death
    ) -> Iterator[Any]:
        """Yields each job's result as it ends, or raises its error. What the work sends is passed to `receive`.

        If a process dies and `on_death` raises nothing, its job is dropped and a new process takes its place.
        """
        waiting = iter(jobs)
        busy: list[Any] = []
        while True:
            busy += map(self._hand_over, islice(waiting, self._count - len(busy)))
            if not busy:
                return
            pipe: Any
            for pipe in wait(busy):
                try:
                    kind, content = pipe.recv()
                except (EOFError, OSError):
                    busy.remove(pipe)
                    process = self._processes.pop(pipe)
                    process.join()
                    on_death(process)
                    continue
                if kind == "message":
                    receive(content)
                    continue
                busy.remove(pipe)
                self._idle.append(pipe)
                if kind == "error":
                    error, trace = content
                    raise error from ChildProcessError(trace)
                yield content

    def _hand_over(self, job: Any) -> Connection:
        pipe = self._idle.pop() if self._idle else self._start()
        with suppress(ConnectionError):  # the process has died, which `run` finds out next
            pipe.send(job)
        return pipe

    def _start(self) -> Connection:
        context: Any = multiprocessing.get_context(self._method)
        pipe, childs_end = context.Pipe()
        # Python ends a daemon when it exits, but forbids it children of its own, which a user's network may start.
        process = context.Process(target=_do_jobs, args=(self._work, childs_end), daemon=self._method == "spawn")
        process.start()
        self._processes[pipe] = process
        childs_end.close()
        return pipe


def _do_jobs(work: Work, pipe: Connection) -> None:
    _end_with_parent()
    with suppress(EOFError, ConnectionError):  # the parent is gone
        while True:
            job = pipe.recv()
            try:
                pipe.send(("result", work(job, lambda message: pipe.send(("message", message)))))
            except Exception as error:
                pipe.send(("error", (error, traceback.format_exc())))


def _end_with_parent() -> None:
    """Makes this child process exit when its parent does, even if that is killed outright."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent hears Ctrl-C too, and ends its children
    Thread(target=_exit_after_parent, daemon=True).start()


def _exit_after_parent() -> None:
    multiprocessing.parent_process().join()  # type: ignore[union-attr]
    os._exit(1)


def run_all(work: Work, jobs: Iterable[Any], workers: int, receive: Send) -> Generator[Any, None, None]:
    """Yields `work(job, send)` for each job as it ends. What the work sends reaches `receive` in this process."""
    if workers == 1:
        yield from (work(job, receive) for job in jobs)
        return
    with Workers(work, workers) as processes:
        yield from processes.run(jobs, receive)
