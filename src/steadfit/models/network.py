"""Networks as a kind of model. torch takes seconds to import, so each function imports it only if it has to."""

from steadfit.inputs.batch import Arrays
from steadfit.models.folds import Folds
from steadfit.models.interface import Context, Estimator, Model, ModelKind
from steadfit.networks.without_torch import ONLY_IN_TORCH, ONNX, DenseArrays, OnnxNetwork
from steadfit.schema.base import as_list
from steadfit.schema.model import ModelSpec
from steadfit.schema.network import (
    CNN,
    DENSE,
    PRETRAINED,
    RESNET,
    CnnSettings,
    DenseSettings,
    PretrainedSettings,
    ResNetSettings,
)
from steadfit.schema.run import NetworkRun, Range, Search, learning_rates


def _estimator(spec: ModelSpec, settings: NetworkRun, folds: Folds) -> Estimator:
    from steadfit.models.network_fit import NetworkEstimator
    from steadfit.models.student import StudentEstimator

    return (StudentEstimator if settings.teacher else NetworkEstimator)(spec, settings, folds)


def _needs_torch(spec: ModelSpec) -> bool:
    """NumPy answers for a dense network, unless that resizes or shifts images or has an activation that NumPy lacks."""
    if spec.target != DENSE or spec.image_size or spec.shifts:
        return True
    return any(activation in ONLY_IN_TORCH for activation in as_list(spec.arguments.get("activation")))


def load(spec: ModelSpec, arrays: Arrays, context: Context) -> Model:
    if ONNX in arrays:
        return OnnxNetwork(arrays)
    if not _needs_torch(spec):
        return DenseArrays(spec, context.shape, context.task.width, arrays)
    from steadfit.networks.building import load_network
    from steadfit.networks.hardware import placed

    return placed(load_network(spec, context.shape, context.task.width, arrays), context.device)


def _search(settings: NetworkRun) -> Search:
    key, lr = learning_rates(settings.plain()).popitem()  # of a cycle's two rates, the peak
    highest = lr * (100.0 if settings.optimizer.name == "sgd" else 30.0)
    search: Search = {key: Range(low=lr / 10, high=highest, log=True)}
    if settings.model.name == "dense":
        search |= {"layers": Range(low=1, high=3), "width": Range(low=16, high=256, log=True)}
    if settings.model.name == "cnn" and settings.model.arguments["hidden"]:
        search |= {"model.dropout": Range(low=0.0, high=0.5), "width": Range(low=32, high=512, log=True)}
    return search


KIND = ModelKind(
    "network",
    {DENSE: DenseSettings, CNN: CnnSettings, RESNET: ResNetSettings, PRETRAINED: PretrainedSettings},
    NetworkRun,
    _estimator,
    load,
    _search,
    shares=3,
    needs_torch=_needs_torch,
)
