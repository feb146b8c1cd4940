"""Each kind of model as an ONNX graph. No stage depends on this file."""

import logging
import warnings
from typing import Any

import torch
from onnx import ModelProto

from steadfit.errors import UserError
from steadfit.models.interface import Model
from steadfit.models.network import Classifier


def to_onnx(model: Model) -> ModelProto:
    """A graph with one input and one output, which gives the model's logits."""
    assert isinstance(model, Classifier)
    example = torch.zeros(2, *model.shape, dtype=torch.uint8 if len(model.shape) == 3 else torch.float32)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            sizes = ({0: torch.export.Dim("batch")},)
            program: Any = torch.onnx.export(model, (example,), dynamic_shapes=sizes, verbose=False)
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise UserError(f"torch cannot export this network to ONNX: {cause}") from None
    return program.model_proto
