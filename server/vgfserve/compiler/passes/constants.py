"""Constant folding. It covers operators that NumPy computes exactly as the kernels do; others just run."""

from collections.abc import Callable
from typing import Any

import numpy as np

from vgfserve.compiler.element_types import BOOLEAN, FP32, INT32, INT48
from vgfserve.compiler.ir import Graph, Node, constant
from vgfserve.compiler.passes.settings import Settings

_ALWAYS_FOLDED_BYTES = 1 << 20
_MAX_GROWTH = 8  # a result much larger than its operands is cheaper to compute than to load


def fold_constants(graph: Graph, settings: Settings) -> Graph:
    spent = 0

    def fold(node: Node) -> Node | None:
        nonlocal spent
        arrays = [operand.data for operand in node.inputs]
        if node.operator not in _FOLDS or any(array is None for array in arrays):
            return None
        if node.byte_size > _ALWAYS_FOLDED_BYTES + _MAX_GROWTH * sum(x.byte_size for x in node.inputs):
            return None
        settings.budget.check_time()
        settings.budget.check_bytes(spent + node.byte_size, f"folding constants, at {node},")
        with np.errstate(all="ignore"):
            result = _FOLDS[node.operator](node, *arrays)
            if result is None:
                return None
            if not np.may_share_memory(result, np.asarray(arrays[0])):
                spent += node.byte_size
            return constant(result, node.dtype)

    return graph.rewrite(fold)


def _region(starts: tuple[int, ...], sizes: tuple[int, ...]) -> tuple[slice, ...]:
    return tuple(slice(start, start + size) for start, size in zip(starts, sizes, strict=True))


def _pad(node: Node, x: Any, fill: Any) -> Any:
    result = np.broadcast_to(fill, node.shape).copy()
    result[_region(node["before"], x.shape)] = x
    return result


def _cast(node: Node, x: Any) -> Any:
    source = node.inputs[0].dtype
    if source.is_float and node.dtype.is_integer:
        least, greatest = node.dtype.limits
        return np.fmax(np.rint(x.astype(np.float64)), least).clip(max=greatest)  # NaN gives the least
    if node.dtype is BOOLEAN or not node.dtype.is_float:
        return x
    # Through fp32, a wide integer would be rounded twice.
    return None if source in (INT32, INT48) and node.dtype is not FP32 else x.astype(np.float32)


def _arithmetic(function: Callable[..., Any]) -> Callable[..., Any]:
    def fold(node: Node, a: Any, b: Any, shift: Any = 0) -> Any:
        working = np.float32 if node.dtype.is_float else node.dtype.numpy
        return None if np.any(shift) else function(a.astype(working), b.astype(working))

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
