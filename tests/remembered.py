"""Work that libraries repeat with the same result. A command does it once or twice, and the tests hundreds of times.

This holds only in the tests' own process. A command that a test starts does it all, as it does for a user.
"""

import sys
from copy import deepcopy
from functools import cache

from projects import contents


def remember_recipes():
    """Hydra composes a recipe once for all copies of conf/ that hold the same files."""
    from steadfit.stages.configure import runs

    compose, known = runs._compose.__wrapped__, {}

    def compose_once(folder, *names):
        if not any(folder.glob("*.yaml")):
            return compose(folder, *names)
        if (key := (frozenset(contents(folder).items()), names)) not in known:
            known[key] = compose(folder, *names)
        return deepcopy(known[key])

    runs._compose = cache(compose_once)


def remember_thread_pools():
    """threadpoolctl searches all of the process's libraries for each limit. Only an import brings a new one."""
    from threadpoolctl import ThreadpoolController

    search, known = ThreadpoolController.__init__, {}

    def search_once(self):
        if (modules := len(sys.modules)) not in known:
            search(self)
            known[modules] = self.lib_controllers
        self.lib_controllers = [*known[modules]]

    ThreadpoolController.__init__ = search_once


def remember_onnx_operators():
    """torch parses the source of every ONNX operator for each network that it exports."""
    from torch.onnx._internal.exporter._registration import ONNXRegistry

    ONNXRegistry.from_torchlib = staticmethod(cache(ONNXRegistry.from_torchlib))


def remember_mlflows_schema():
    """MLflow loads all of its migrations for each store that it opens, to find the number of the last."""
    from mlflow.store.db import utils

    utils._get_latest_schema_revision = cache(utils._get_latest_schema_revision)
