"""Fits a network to its teacher's answers. Only the validation examples keep their true targets."""

from copy import copy
from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch

from steadfit.inputs.batch import Arrays, under
from steadfit.models.calibration import CALIBRATION, INTERVALS
from steadfit.models.folds import Fold
from steadfit.models.interface import Fitted, prefixed
from steadfit.models.network_fit import NetworkEstimator, shrunk
from steadfit.models.teacher import Lessons
from steadfit.models.trained.weights import DECISION
from steadfit.networks.monitor import Monitor
from steadfit.tasks.interface import Objective


class StudentEstimator(NetworkEstimator):
    hears_all_folds = False

    @property
    def lessons(self) -> Lessons:
        return cast(Lessons, self.folds.lessons)

    def examples(self, fold: int) -> int:
        return self.lessons.size(None if self.hears_all_folds else fold)

    def arrays(self, fold: Fold, objective: Objective) -> tuple[Any, ...]:
        x, answers, weights = self.lessons.of(None if self.hears_all_folds else fold.number)
        if smaller := self.settings.shrunk(x.shape[1:]):
            x = shrunk(x, smaller[:2])
        true = objective.as_floats(torch.tensor(objective.encode(fold.y[fold.val_rows]))).numpy()
        y = np.concatenate([objective.encode(answers), true], dtype=np.float32)
        return x, y, np.arange(len(answers)), np.arange(len(answers), len(x)), weights

    def fit(self, fold: Fold, seed: int, monitor: Monitor) -> Fitted:
        """It never falls back on its backbone's probe, which has not heard the teacher."""
        return replace(super().fit(fold, seed, monitor), start=None)

    def fit_whole(self, seed: int, monitor: Monitor) -> Fitted:
        whole = copy(self)
        whole.hears_all_folds = True
        fitted = whole.fit(self.folds[0], seed, monitor)
        known = fitted.decoding._asdict() if fitted.decoding else {}
        decoding = {name: array for name, array in known.items() if array is not None}
        return replace(fitted, arrays=fitted.arrays | prefixed(CALIBRATION, decoding))

    def finish_whole(self, whole: Arrays, by_fold: dict[int, Arrays]) -> Arrays:
        """Its teacher has seen every example, so none is left to validate it. It takes the means of the folds'."""

        def mean(name: str) -> np.ndarray:
            return np.mean([arrays[name] for arrays in by_fold.values()], axis=0)

        def correction(number: int) -> np.ndarray:
            found = self.objective(number).logit_correction
            return np.zeros(self.folds.task.width) if found is None else found

        finished = whole | {DECISION: mean(DECISION)}
        if not under(CALIBRATION, whole):
            shift = mean(f"{CALIBRATION}shift") - np.mean([*map(correction, by_fold)], axis=0) + correction(0)
            finished |= prefixed(CALIBRATION, {"scale": mean(f"{CALIBRATION}scale"), "shift": shift})
        if intervals := under(INTERVALS, by_fold[0]):  # the model of the errors' sizes needs the same encoding
            bounds = np.array([arrays[f"{INTERVALS}bounds"] for arrays in by_fold.values()])
            intervals |= {"steps": mean(f"{INTERVALS}steps"), "bounds": np.array([bounds.min(), bounds.max()])}
            finished |= prefixed(INTERVALS, intervals)
        return finished
