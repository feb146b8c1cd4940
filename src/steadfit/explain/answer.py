"""The one number of an answer that is explained."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logit

from steadfit.errors import UserError, suggest
from steadfit.inputs.batch import Batch
from steadfit.inputs.table.names import known_classes
from steadfit.models.trained.predictor import FoldModel, Predictor

CERTAIN = 1e-12


class Answer(NamedTuple):
    """The mean of these folds' values: a probability, or the predicted number."""

    folds: Sequence[FoldModel]
    is_probability: bool

    def of(self, batch: Batch, output: np.ndarray | int) -> np.ndarray:
        """For each example, the value of its `output`."""
        batch = self.folds[0].scorer.with_features(batch)
        by_fold = [fold.task.values(fold.outputs(batch))[np.arange(len(batch)), output] for fold in self.folds]
        return np.mean(by_fold, axis=0)

    def evidence(self, batch: Batch, output: int) -> np.ndarray:
        """The same on a scale with no ceiling. A probability of 99.9% hardly moves, whatever is taken away."""
        values = self.of(batch, output)
        return logit(values.clip(CERTAIN, 1 - CERTAIN)) if self.is_probability else values


def innermost(model: Any) -> Any:
    """Without its calibration and intervals."""
    return innermost(model.model) if hasattr(model, "model") else model


def outputs_to_explain(predictor: Predictor, batch: Batch, towards: Any = None) -> np.ndarray:
    """For each example: its predicted class, its likeliest label, or else the class or label that `towards` names."""
    task, classes = predictor.task, predictor.manifest.classes
    if towards is not None:
        if not task.gives_probabilities:
            raise UserError(f'This model predicts a number, so it has no answer "{towards}" to explain.')
        if (output := known_classes([str(towards)], classes).get(str(towards))) is None:
            raise UserError(f'"{towards}" is none of the model\'s answers. {suggest(str(towards), classes)}')
        return np.full(len(batch), output)
    values = predictor.values(batch)
    return task.choose(values, predictor.decision) if task.is_single_label else values[:, : task.width].argmax(axis=1)
