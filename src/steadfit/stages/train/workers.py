"""Runs fits side by side, each in a process of its own."""

import multiprocessing
from collections.abc import Callable, Generator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, wait
from typing import Any

from steadfit.machine import end_with_parent

Send = Callable[[Any], None]
Work = Callable[[Any, Send], Any]

_inherited: tuple[Work, Send]  # forked workers inherit these, so nothing is pickled


def run_all(work: Work, jobs: list[Any], workers: int, receive: Send) -> Generator[Any, None, None]:
    """Yields `work(job, send)` for each job as it ends. What the work sends reaches `receive` in this process."""
    if workers == 1:
        yield from (work(job, receive) for job in jobs)
        return
    context = multiprocessing.get_context("fork")
    messages, others = context.SimpleQueue(), multiprocessing.active_children()
    with ProcessPoolExecutor(workers, context, _start_worker, (work, messages.put)) as pool:
        pending = {pool.submit(_run, job) for job in jobs}
        try:
            while pending:
                done, pending = wait(pending, 0.05, "FIRST_COMPLETED")
                results = [future.result() for future in done]
                while not messages.empty():
                    receive(messages.get())
                yield from results
        except BrokenExecutor:
            raise OSError("A training process was ended from outside. Is memory short?") from None
        finally:
            for process in {*multiprocessing.active_children()} - {*others}:  # else the pool would wait for their fits
                process.kill()


def _start_worker(work: Work, send: Send) -> None:
    global _inherited
    _inherited = work, send
    end_with_parent()


def _run(job: Any) -> Any:
    work, send = _inherited
    return work(job, send)
