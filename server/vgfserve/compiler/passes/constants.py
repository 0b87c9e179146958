"""Constant folding. It covers operators that NumPy computes exactly as the kernels do; others just run."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from vgfserve.compiler.element_types import FP32, INT32, INT48, INT64
from vgfserve.compiler.ir import Graph, Node, derived_constant
from vgfserve.compiler.passes.settings import Settings

_ALWAYS_FOLDED_BYTES = 1 << 20
_MAX_GROWTH = 8  # a result much larger than its operands is cheaper to compute than to load


def fold_constants(graph: Graph, settings: Settings) -> Graph:
    spent = 0

    def fold(node: Node) -> Node | None:
        nonlocal spent
        if not _is_foldable(node):
            return None
        if node.byte_size > _ALWAYS_FOLDED_BYTES + _MAX_GROWTH * sum(x.byte_size for x in node.inputs):
            return None
        settings.budget.check_time()
        settings.budget.check_bytes(spent + node.byte_size, f"folding constants, at {node},")
        step = repr((node.operator, node.attributes))
        function = partial(_FOLDS[node.operator], node)
        folded = derived_constant(step, function, node.dtype, node.shape, *node.inputs)
        spent += node.byte_size * _is_copy(folded, node.inputs[0])
        return folded

    return graph.rewrite(fold)


def _is_foldable(node: Node) -> bool:
    if node.operator not in _FOLDS or not all(operand.is_constant for operand in node.inputs):
        return False
    if node.operator == "CAST":  # through fp32, a wide integer would be rounded twice
        if node.dtype is INT64 and node.inputs[0].dtype.is_float:
            return False
        return (
            node.inputs[0].dtype not in (INT32, INT48, INT64) or not node.dtype.is_float or node.dtype is FP32
        )
    return node.operator != "MUL" or all(shift.uniform_value == 0 for shift in node.inputs[2:])


def _is_copy(folded: Node, source: Node) -> bool:
    """The first time, this computes the constant, so that the budget covers it."""
    result, operand = folded.contents, source.contents
    assert result is not None and operand is not None
    return result.fact("is a copy", lambda: not np.may_share_memory(result.array, operand.array))


def _region(starts: tuple[int, ...], sizes: tuple[int, ...]) -> tuple[slice, ...]:
    return tuple(slice(start, start + size) for start, size in zip(starts, sizes, strict=True))


def _pad(node: Node, x: Any, fill: Any) -> Any:
    result = np.broadcast_to(fill, node.shape).copy()
    result[_region(node["padding"][::2], x.shape)] = x
    return result


def _cast(node: Node, x: Any) -> Any:
    source = node.inputs[0].dtype
    if source.is_float and node.dtype.is_integer:
        least, greatest = node.dtype.limits
        return np.fmax(np.rint(x.astype(np.float64)), least).clip(max=greatest)  # NaN gives the least
    return x.astype(np.float32) if node.dtype.is_float else x


def _arithmetic(function: Callable[..., Any]) -> Callable[..., Any]:
    def fold(node: Node, a: Any, b: Any, *_: Any) -> Any:
        working = np.float32 if node.dtype.is_float else node.dtype.numpy
        return function(a.astype(working), b.astype(working))

    return fold


_VIEWS: dict[str, Callable[[Node, Any], Any]] = {
    "RESHAPE": lambda node, x: x.reshape(node.shape),
    "TRANSPOSE": lambda node, x: x.transpose(node["perms"]),
    "REVERSE": lambda node, x: np.flip(x, node["axis"]),
    "SLICE": lambda node, x: x[_region(node["start"], node.shape)],
    "TILE": lambda node, x: np.tile(x, np.floor_divide(node.shape, x.shape).tolist()),
}
_FOLDS: dict[str, Callable[..., Any]] = {
    **_VIEWS,
    "CONCAT": lambda node, *parts: np.concatenate(parts, node["axis"]),
    "PAD": _pad,
    "CAST": _cast,
    "ADD": _arithmetic(np.add),
    "SUB": _arithmetic(np.subtract),
    "MUL": _arithmetic(np.multiply),
}
