from typing import Any

from steadfit.evaluate.best_seed import BestSeed


def growth_section(seed: BestSeed) -> Any:
    return None
