"""Makes heavy imports cheaper."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any


@contextmanager
def without_garbage_collection() -> Iterator[None]:
    """Pauses the collector, which takes a third of the time to import torch or MLflow, and then has it skip all so far.

    Use it before large variables exist: an import's garbage holds on to its callers' variables, and is never freed.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


class _OnFirstUse:
    def __getattr__(self, part: str) -> Any:
        return import_module(f"scipy.{part}")


# Imports a part such as `scipy.special` when it is first used. Only fitting does that, so an export saves its 140 MB.
scipy = _OnFirstUse()
