"""Checks for Optuna before importing the code that needs it."""

from importlib.util import find_spec

from steadfit.errors import missing_extra


def tune(run: str, trials: int) -> None:
    if not find_spec("optuna"):
        raise missing_extra("Tuning", "tune")
    from steadfit.tune import study

    study.tune(run, trials)
