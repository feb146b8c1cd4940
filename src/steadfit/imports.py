"""Makes heavy imports cheaper."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_garbage_collection() -> Iterator[None]:
    """torch and MLflow create millions of lasting objects. Searching them for garbage is a third of their start-up."""
    gc.disable()
    try:
        yield
    finally:
        gc.collect()  # once, since frozen garbage would hold on to its caller's variables for good
        gc.freeze()
        gc.enable()
