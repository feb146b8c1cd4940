"""Trains seeds side by side, each in a process of its own."""

import multiprocessing
import signal
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

Send = Callable[[Any], None]


def for_each_seed(task: Callable[[int, Send], None], seeds: list[int], workers: int, receive: Send) -> None:
    """Run `task(seed, send)` for every seed. What it sends or raises reaches this process."""
    if workers == 1:
        for seed in seeds:
            task(seed, receive)
        return
    context = multiprocessing.get_context("fork")  # a forked worker need not import torch again
    waiting = list(seeds)
    running: dict[Any, BaseProcess] = {}
    try:
        while waiting or running:
            while waiting and len(running) < workers:
                inbox, outbox = context.Pipe(duplex=False)
                worker = context.Process(target=_work, args=(task, waiting.pop(0), outbox, [inbox, *running]))
                worker.start()
                outbox.close()
                running[inbox] = worker
            for ready in wait(list(running)):
                _read(ready, running, receive)
    finally:
        for process in running.values():
            process.kill()
            process.join()


def _read(inbox: Any, running: dict[Any, BaseProcess], receive: Send) -> None:
    try:
        message = inbox.recv()
    except EOFError:
        worker = running.pop(inbox)
        worker.join()
        if worker.exitcode:
            raise OSError(f"A training process ended with code {worker.exitcode}. Is memory short?") from None
        return
    if isinstance(message, Exception):
        raise message
    receive(message)


def _work(task: Callable[[int, Send], None], seed: int, outbox: Connection, inboxes: list[Connection]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C, and ends its workers
    for inbox in inboxes:
        inbox.close()  # so that sending fails, and ends this worker, once the parent is dead
    try:
        task(seed, outbox.send)
    except BrokenPipeError:
        pass
    except Exception as error:
        outbox.send(error)
