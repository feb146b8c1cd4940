"""Runs fits side by side, each in a process of its own."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Generator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, wait
from threading import Thread
from typing import Any

Send = Callable[[Any], None]
Work = Callable[[Any, Send], Any]

_inherited: tuple[Work, Send]  # forked workers inherit these, so nothing is pickled


def run_all(work: Work, tasks: list[Any], workers: int, receive: Send) -> Generator[Any, None, None]:
    """Yields `work(task, send)` for each task as it ends. What the work sends reaches `receive` in this process."""
    if workers == 1:
        yield from (work(task, receive) for task in tasks)
        return
    context = multiprocessing.get_context("fork")
    messages, others = context.SimpleQueue(), multiprocessing.active_children()
    with ProcessPoolExecutor(workers, context, _start_worker, (work, messages.put)) as pool:
        pending = {pool.submit(_run, task) for task in tasks}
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
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C, and ends its workers
    Thread(target=exit_with_parent, daemon=True).start()


def exit_with_parent() -> None:
    multiprocessing.parent_process().join()  # type: ignore[union-attr]
    os._exit(1)


def _run(task: Any) -> Any:
    work, send = _inherited
    return work(task, send)
