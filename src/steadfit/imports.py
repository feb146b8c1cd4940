"""Makes heavy imports cheaper."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any


@contextmanager
def without_garbage_collection() -> Iterator[None]:
    """torch and MLflow create millions of lasting objects. Searching them for garbage is a third of their start-up.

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


scipy = _OnFirstUse()  # Only fitting needs it. An export does without, which saves it 140 MB.
