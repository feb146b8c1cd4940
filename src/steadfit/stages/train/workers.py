"""Runs fits in this process, or several at once in forked ones."""

from collections.abc import Generator
from typing import Any

from steadfit.machine import Send, Work, Workers

__all__ = ["Send", "run_all"]


def run_all(work: Work, jobs: list[Any], workers: int, receive: Send) -> Generator[Any, None, None]:
    """Yields `work(job, send)` for each job as it ends. What the work sends reaches `receive` in this process."""
    if workers == 1:
        yield from (work(job, receive) for job in jobs)
        return
    with Workers(work, workers) as processes:
        yield from processes.run(jobs, receive)
