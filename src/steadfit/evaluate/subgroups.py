from typing import Any

from steadfit.evaluate.best_seed import BestSeed


def subgroups_section(seed: BestSeed) -> Any:
    return None
