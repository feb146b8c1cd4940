"""Makes heavy imports cheaper."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from types import ModuleType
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


def import_lightning() -> None:
    """Without torchmetrics, which takes two thirds of the time. Only `log` needs that, and no loop here calls it."""
    if "torchmetrics" not in sys.modules:
        sys.modules["torchmetrics"] = stand_in = ModuleType("torchmetrics")
        vars(stand_in).update({name: type(name, (), {}) for name in ("Metric", "MetricCollection")}, __version__="1")
        try:
            with suppress(ImportError, AttributeError):  # a later Lightning that wants more gets the real one
                import_module("pytorch_lightning")
        finally:
            del sys.modules["torchmetrics"]


class _OnFirstUse:
    def __getattr__(self, part: str) -> Any:
        return import_module(f"scipy.{part}")


scipy = _OnFirstUse()  # Only fitting needs it. An export does without, which saves it 140 MB.
