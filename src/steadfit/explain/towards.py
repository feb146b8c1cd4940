"""Which of a model's outputs to explain."""

from typing import Any

import numpy as np

from steadfit.bundle.predictor import Predictor
from steadfit.errors import UserError, suggest
from steadfit.inputs.batch import Batch
from steadfit.tasks.classification.classes import known_classes


def outputs_to_explain(predictor: Predictor, batch: Batch, towards: Any = None) -> np.ndarray:
    """For each example: its predicted class, its likeliest label, or else the class or label that `towards` names."""
    task, classes = predictor.task, predictor.manifest.classes
    if towards is not None:
        if not classes:
            raise UserError(f'This model predicts a number, so it has no answer "{towards}" to explain.')
        if (output := known_classes([str(towards)], classes).get(str(towards))) is None:
            raise UserError(f'"{towards}" is none of the model\'s answers. {suggest(str(towards), classes)}')
        return np.full(len(batch), output)
    values = predictor.values(batch)
    return task.choose(values, predictor.decision) if task.exclusive else values[:, : task.width].argmax(axis=1)
