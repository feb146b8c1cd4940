"""Keeps the MLflow models of earlier releases loadable in a process that has already imported this steadfit.

They name `steadfit.bundle.served` as their loader. Any other process imports the copy of steadfit that they bring.
"""

import sys

from steadfit.models.trained import served

sys.modules[f"{__name__}.served"] = served
