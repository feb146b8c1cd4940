"""The number that an explanation is about: one class's or label's probability, or the predicted number."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logit

from steadfit.errors import UserError, suggest
from steadfit.inputs.batch import Batch
from steadfit.inputs.table.names import known_classes
from steadfit.models.trained.manifest import Manifest
from steadfit.models.trained.predictor import FoldModel, Predictor

CERTAIN = 1e-12  # probabilities are kept this far from 0 and 1, so that their log-odds are finite


class Answer(NamedTuple):
    """The mean of these folds' values: a probability, or the predicted number."""

    folds: Sequence[FoldModel]

    def of(self, batch: Batch, output: np.ndarray | int) -> np.ndarray:
        """Returns the value of each example's `output`."""
        batch = self.folds[0].scorer.with_features(batch)
        by_fold = [fold.task.values(fold.outputs(batch))[np.arange(len(batch)), output] for fold in self.folds]
        return np.mean(by_fold, axis=0)

    def threshold(self, output: int) -> float | None:
        return self.folds[0].task.threshold(np.mean([fold.decision for fold in self.folds], axis=0), output)

    def evidence(self, batch: Batch, output: int) -> np.ndarray:
        """As `of`, but with probabilities as log-odds. One of 99.9% would hardly move, whatever is taken away."""
        values = self.of(batch, output)
        return logit(values.clip(CERTAIN, 1 - CERTAIN)) if self.folds[0].task.gives_probabilities else values


def innermost(model: Any) -> Any:
    """Returns the model inside any wrappers, such as its calibration and its intervals."""
    return innermost(model.model) if hasattr(model, "model") else model


def outputs_to_explain(predictor: Predictor, batch: Batch, towards: Any = None) -> np.ndarray:
    """Returns for each example the class or label that `towards` names, or else the one to explain by default."""
    task, classes = predictor.task, predictor.manifest.classes
    if towards is not None:
        if not task.gives_probabilities:
            raise UserError(f'This model predicts a number, so it has no answer "{towards}" to explain.')
        output = known_classes([str(towards)], classes).get(str(towards))
        if output is None:
            raise UserError(f'"{towards}" is none of the model\'s answers. {suggest(str(towards), classes)}')
        return np.full(len(batch), output)
    values = predictor.values(batch)
    if task.is_single_label:
        return class_to_explain(predictor.manifest, task.choose(values, predictor.decision))
    return values[:, : task.width].argmax(axis=1)


def class_to_explain(manifest: Manifest, predicted: np.ndarray) -> np.ndarray:
    """Of two classes it is always the positive one, so that a push points the same way for every example.

    A heat map shows where a class was seen, so for images alone it is the predicted one.
    """
    return np.full_like(predicted, manifest.positive) if len(manifest.classes) == 2 and manifest.columns else predicted
