"""The folds of a model whose folds chose different cells of a grid, and so may see the data differently."""

import numpy as np

from steadfit.models.folds import Fold, Folds
from steadfit.models.shares import Subset


class MixedFolds(Folds):
    def __init__(self, each: list[Folds]) -> None:
        """It takes each fold from the `Folds` in that place. What all have in common comes from the first."""
        vars(self).update(vars(each[0]))
        self.each = each
        self.store = Subset.of(self.store, np.array([folds.store.folds[number] for number, folds in enumerate(each)]))
        self.inputs = [folds.inputs[number] for number, folds in enumerate(each)]
        self.scorers = {number: folds.scorers[number] for number, folds in enumerate(each) if number in folds.scorers}
        self.notes = [note for note in self.notes if all(note in folds.notes for folds in each)]
        self.frozen = next((folds.frozen for folds in each if folds.frozen.encoder), self.frozen)

    def __getitem__(self, number: int) -> Fold:
        return self.each[number][number]

    @property
    def parameters(self) -> int:
        return self.each[0].parameters
