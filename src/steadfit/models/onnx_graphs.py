"""Each kind of model as ONNX nodes. No stage depends on this file."""

import logging
import warnings
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from steadfit.errors import UserError
from steadfit.models.dense_arrays import DenseArrays
from steadfit.models.interface import Blend, Calibrated, Model
from steadfit.models.logistic import Logistic
from steadfit.models.probe import Probe
from steadfit.models.trees import FLOOR, Trees

INSIDE = "steadfit/"  # keeps the graph's own names apart from a table's columns
OPSET, ML_OPSET, IR_VERSION = 20, 3, 10


class Nodes:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self.graph = graph
        self.opsets = {"": OPSET}
        self.functions: list[onnx.FunctionProto] = []
        self.features = ""  # the output of a probe's backbone

    def add(self, operator: str, *inputs: str | float | np.ndarray, output: str = "", **attributes: Any) -> str:
        """An input is the name of an earlier output, or a constant. Returns the name of this node's output."""
        own = f"{INSIDE}node_{len(self.graph.node)}"
        names = [value if isinstance(value, str) else f"{own}_{index}" for index, value in enumerate(inputs)]
        for name, value in zip(names, inputs, strict=True):
            if not isinstance(value, str):
                array = value if isinstance(value, np.ndarray) else np.array(value, np.float64)
                self.graph.initializer.append(numpy_helper.from_array(array, name))
        self.graph.node.append(helper.make_node(operator, names, [output or own], **attributes))
        return output or own

    def model(self) -> onnx.ModelProto:
        opsets = [helper.make_opsetid(*opset) for opset in self.opsets.items()]
        return helper.make_model(self.graph, opset_imports=opsets, ir_version=IR_VERSION, functions=self.functions)


def add_model(nodes: Nodes, model: Model, x: str) -> str:
    """Returns the name of the logits, in float32."""
    match model:
        case Calibrated():
            shifted = nodes.add("Add", add_model(nodes, model.model, x), _single(model.shift))
            return nodes.add("Mul", shifted, _single(model.scale))
        case Blend():
            members = [nodes.add("Softmax", add_model(nodes, member, x)) for member in model.members]
            parts = [nodes.add("Mul", own, _single(weight)) for own, weight in zip(members, model.weights, strict=True)]
            return nodes.add("Log", nodes.add("Sum", *parts))
        case Logistic():
            scaled = nodes.add("Div", nodes.add("Sub", x, model.mean), model.deviation)
            return nodes.add("Gemm", scaled, model.weights, model.bias, transB=1)
        case Probe():
            if not nodes.features:  # all folds share the backbone
                nodes.features = _add_network(nodes, model.extractor.network, x)
            return add_model(nodes, model.head, nodes.features)
        case DenseArrays():
            from steadfit.models.network import load_network

            return _add_network(nodes, load_network(model.spec, model.shape, model.num_classes, model.arrays), x)
        case Trees():
            sums = _add_trees(nodes, model, x)
            return nodes.add("Log", nodes.add("Add", sums, _single(FLOOR))) if model.is_forest else sums
    return _add_network(nodes, model, x)


def _single(values: float | np.ndarray) -> np.ndarray:
    return np.array(values, np.float32)


def _add_trees(nodes: Nodes, trees: Trees, x: str) -> str:
    """ONNX lists each tree's nodes together: here its splits, and then its leaves."""
    sizes = 2 * trees.splits + 1
    tree = np.arange(len(sizes)).repeat(sizes)
    number = np.arange(len(tree)) - (sizes.cumsum() - sizes)[tree]
    is_split = number < trees.splits[tree]

    def by_node(of_splits: np.ndarray) -> list[Any]:
        values = np.zeros(len(tree), of_splits.dtype)
        values[is_split] = of_splits
        return values.tolist()

    left, right = np.where(trees.children >= 0, trees.children, trees.splits[tree[is_split], None] + ~trees.children).T
    leaf = np.arange(len(trees.sizes)).repeat(trees.sizes)  # of each value
    nodes.opsets["ai.onnx.ml"] = ML_OPSET
    return nodes.add(
        "TreeEnsembleRegressor",
        x,
        domain="ai.onnx.ml",
        n_targets=trees.num_classes,
        nodes_treeids=tree.tolist(),
        nodes_nodeids=number.tolist(),
        nodes_modes=np.where(is_split, "BRANCH_LEQ", "LEAF").tolist(),
        nodes_featureids=by_node(trees.feature),
        nodes_values=by_node(trees.threshold),
        nodes_truenodeids=by_node(left),
        nodes_falsenodeids=by_node(right),
        target_treeids=tree[~is_split][leaf].tolist() or [0],
        target_nodeids=number[~is_split][leaf].tolist() or [0],
        target_ids=trees.classes.tolist() or [0],
        target_weights=trees.values.tolist() or [0.0],
    )


def _add_network(nodes: Nodes, model: Any, x: str) -> str:
    import torch

    example = torch.zeros(2, *model.shape, dtype=torch.uint8 if len(model.shape) == 3 else torch.float32)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            sizes = ({0: torch.export.Dim("batch")},)
            program: Any = torch.onnx.export(
                model, (example,), dynamic_shapes=sizes, opset_version=OPSET, verbose=False
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise UserError(f"torch cannot export this network to ONNX: {cause}") from None
    own = onnx.compose.add_prefix(
        program.model_proto, f"{INSIDE}network_{len(nodes.graph.node)}/", rename_functions=False
    )
    for node in own.graph.node:
        del node.metadata_props[:]  # stack traces, with this machine's paths
    nodes.add("Identity", x, output=own.graph.input[0].name)
    nodes.graph.node.extend(own.graph.node)
    nodes.graph.initializer.extend(own.graph.initializer)
    nodes.opsets |= {opset.domain: opset.version for opset in own.opset_import}
    nodes.functions = list(own.functions)
    return own.graph.output[0].name
