"""No kernel has float64, so it is computed only where all of its operands are constants."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from vgfserve.compiler.aten.types import FP64
from vgfserve.compiler.errors import UnsupportedGraphError
from vgfserve.compiler.ir import Node, derived_constant, in_dependency_order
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


def without_float64(node: Node) -> Node:
    """The node, or the constant that it equals if it reads or yields float64."""
    if FP64 not in (node.dtype, *(operand.dtype for operand in node.inputs)):
        return node
    if folded := _evaluated(node):
        return folded
    if node.dtype is FP64 and node.operator in ("CAST", "RESHAPE"):
        return node  # `convert` may yet undo it; any other reader is refused here
    raise UnsupportedGraphError("it computes in float64; convert its operands to float32")


def _evaluated(root: Node) -> Node | None:
    constants: dict[Node, Node] = {}
    for node in in_dependency_order([root], lambda node: _fold(node) is not None):
        if node.is_constant:
            constants[node] = node
            continue
        fold = _fold(node)
        if fold is None or node.byte_size > max(_LARGEST_BYTES, sum(x.byte_size for x in node.inputs)):
            return None
        operands = [constants[operand] for operand in node.inputs]
        step = repr((node.operator, node.attributes))
        constants[node] = derived_constant(step, partial(fold, node), node.dtype, node.shape, *operands)
    return constants[root]


def _fold(node: Node) -> Fold | None:
    if node.dtype is FP64 and node.operator in _FUNCTIONS:
        return lambda node, *operands: _FUNCTIONS[node.operator](*operands)
    if node.dtype is FP64 and node.operator == "CAST":
        return lambda _, x: x
    return FOLDS.get(node.operator) if node.dtype is FP64 or has_fold(node) else None
