"""No kernel has float64. So it is folded, or moved as the bits of an int64, or else computed in fp32."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from vgfserve.compiler import build
from vgfserve.compiler.aten.types import FP64
from vgfserve.compiler.element_types import FP32, INT64
from vgfserve.compiler.ir import Graph, Node, derived_constant
from vgfserve.compiler.operators import Family, family
from vgfserve.compiler.passes.folds import FOLDS, Fold, has_fold

_LARGEST_BYTES = 1 << 26  # of a result that is larger than its operands

# No kernel's last bits have to be matched in float64, so these fold too.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "ATAN2": np.arctan2,
    "COSINE": np.cos,
    "EXP": np.exp,
    "EXPM1": np.expm1,
    "LOG": np.log,
    "LOG10": np.log10,
    "LOG1P": np.log1p,
    "LOG2": np.log2,
    "POWER": np.power,
    "RSQRT": lambda x: 1 / np.sqrt(x),
    "SIGMOID": lambda x: 1 / (1 + np.exp(-x)),
    "SINE": np.sin,
    "TANH": np.tanh,
}


class _Forms(NamedTuple):
    """Two nodes for one float64 tensor. A graph keeps only those that something reads."""

    bits: Node
    single: Node  # the nearest fp32


def without_float64(graph: Graph) -> Graph:
    """Its float64 inputs, outputs and state become int64 ones with the same bits."""
    nodes = graph.nodes()
    if not any(node.dtype is FP64 for node in nodes):
        return graph
    constants: dict[Node, Node] = {}
    forms: dict[Node, _Forms] = {}
    for node in nodes:
        if constant := _folded(node, constants):
            constants[node] = constant
        if constant and FP64 in (node.dtype, *(operand.dtype for operand in node.inputs)):
            forms[node] = _constant_forms(constant)
        else:
            forms[node] = _forms(node, [forms[operand] for operand in node.inputs])
    inputs, outputs, state, updates = (
        tuple(forms[node].bits for node in side)
        for side in (graph.inputs, graph.outputs, graph.state, graph.updates)
    )
    return Graph(inputs, outputs, state=state, updates=updates)


def _forms(node: Node, operands: list[_Forms]) -> _Forms:
    """Both forms of a tensor that is not float64 are one node."""
    singles = tuple(each.single for each in operands)
    if node.dtype is not FP64:
        node = node if singles == node.inputs else _computed(node, singles)
        return _Forms(node, node)
    if not node.inputs:
        bits = replace(node, dtype=INT64)
        return _Forms(bits, Node("FROM_DOUBLE", FP32, node.shape, (bits,)))
    single = _computed(replace(node, dtype=FP32), singles)
    if family(node) in (Family.VIEW, Family.SCATTER) or node.operator == "SELECT":
        return _Forms(replace(node, dtype=INT64, inputs=tuple(each.bits for each in operands)), single)
    return _Forms(Node("TO_DOUBLE", INT64, node.shape, (single,)), single)


def _computed(node: Node, inputs: tuple[Node, ...]) -> Node:
    return build.cast(inputs[0], node.dtype) if node.operator == "CAST" else replace(node, inputs=inputs)


def _constant_forms(x: Node) -> _Forms:
    if x.dtype is not FP64:
        return _Forms(x, x)
    bits = derived_constant("bits", lambda array: array.view(np.int64), INT64, x.shape, x)
    return _Forms(bits, derived_constant("nearest", np.asarray, FP32, x.shape, x))


def _folded(node: Node, constants: dict[Node, Node]) -> Node | None:
    if node.is_constant:
        return node
    if not all(operand in constants for operand in node.inputs) or not (fold := _fold(node)):
        return None
    if node.byte_size > max(_LARGEST_BYTES, sum(x.byte_size for x in node.inputs)):
        return None
    step, operands = repr((node.operator, node.attributes)), (constants[x] for x in node.inputs)
    return derived_constant(step, partial(fold, node), node.dtype, node.shape, *operands)


def _fold(node: Node) -> Fold | None:
    if node.dtype is FP64 and node.operator in _FUNCTIONS:
        return lambda node, *operands: _FUNCTIONS[node.operator](*operands)
    if node.dtype is FP64 and node.operator == "CAST":
        return lambda _, x: x
    return FOLDS.get(node.operator) if node.dtype is FP64 or has_fold(node) else None
