"""Opens a model and leaves the caller's imports and random numbers as they were, so that several can be open."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from steadfit.models.trained.loader import read_manifest
from steadfit.models.trained.predictor import needs_torch
from steadfit.models.trained.served import Served
from steadfit.networks import user_code


def open_model(folder: Path) -> Served:
    manifest = read_manifest(folder)
    with ExitStack() as stack:
        if needs_torch(manifest):
            import torch

            stack.enter_context(torch.random.fork_rng(devices=[]))  # a new layer draws random weights
        if manifest.model.code_hash:
            stack.enter_context(_networks_of(folder.resolve().parent.parent))
        served = Served(folder)
        for extractor in filter(None, (served.extractor, *served.frozen)):
            _ = extractor.network  # it is built on first use
        return served


@contextmanager
def _networks_of(project: Path) -> Iterator[None]:
    """Looks for `networks/` in that project first. The caller may have imported another package of that name."""

    def take_modules() -> dict[str, Any]:
        return {name: sys.modules.pop(name) for name in [*sys.modules] if name.split(".")[0] == user_code.PACKAGE}

    path, modules = sys.path[:], take_modules()
    sys.path.insert(0, str(project))
    try:
        yield
    finally:
        take_modules()
        sys.modules.update(modules)
        sys.path[:] = path
