"""Makes heavy imports cheaper."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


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
