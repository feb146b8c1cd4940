"""The MLflow models that releases up to 0.3.0 logged name `steadfit.bundle.served` as the module that loads them."""

import sys

from steadfit.models.trained import served

sys.modules[f"{__name__}.served"] = served
