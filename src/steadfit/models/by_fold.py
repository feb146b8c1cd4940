"""A run whose folds have settings of their own, as a search inside each fold leaves them."""

from steadfit.inputs.batch import Arrays
from steadfit.models.folds import Fold
from steadfit.models.interface import Estimator, Fitted
from steadfit.models.training.monitor import Monitor


class ByFold(Estimator):
    def __init__(self, each: list[Estimator]) -> None:
        self.each, first = each, each[0]
        self.spec, self.layers, self.extractor = first.spec, first.layers, first.extractor
        self.class_weighted = any(own.class_weighted for own in each)
        self.is_random = first.is_random
        # Each sets the process's threads as it is made, so the last one's hold.
        self.hardware = each[-1].hardware._replace(workers=min(own.hardware.workers for own in each))

    def of(self, fold: int) -> Estimator:
        return self.each[fold]

    def steps(self, fold: int) -> int:
        return self.each[fold].steps(fold)

    def fit(self, fold: Fold, seed: int, monitor: Monitor) -> Fitted:
        return self.each[fold.number].fit(fold, seed, monitor)

    def refit(self, fold: Fold, seed: int, arrays: Arrays) -> Arrays:
        return self.each[fold.number].refit(fold, seed, arrays)

    def shared_arrays(self) -> Arrays:
        return self.each[0].shared_arrays()
