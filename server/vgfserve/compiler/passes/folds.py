"""The operators that NumPy computes exactly as the kernels do, so that constants can be folded."""

from collections.abc import Callable
from typing import Any

import numpy as np

from vgfserve.compiler.element_types import FP32
from vgfserve.compiler.ir import Node
from vgfserve.compiler.operators import Family, family
from vgfserve.compiler.operators.attributes import IGNORE_NAN

Fold = Callable[..., Any]  # takes the node, then an array for each of its inputs


def has_fold(node: Node) -> bool:
    if node.operator not in FOLDS:
        return False
    source = node.inputs[0].dtype
    if node.operator == "CAST":  # through fp32, a wide integer would be rounded twice
        return not (source.is_integer and source.size >= 4 and node.dtype.is_float) or node.dtype is FP32
    if node.operator == "POWER":
        return source.is_integer
    if family(node) is Family.REDUCTION:  # a kernel's order decides a float's last bits, or a zero's sign
        return not source.is_float
    return node.operator != "MUL" or all(shift.uniform_value == 0 for shift in node.inputs[2:])


def _region(starts: tuple[int, ...], sizes: tuple[int, ...]) -> tuple[slice, ...]:
    return tuple(slice(start, start + size) for start, size in zip(starts, sizes, strict=True))


def _pad(node: Node, x: Any, fill: Any) -> Any:
    result = np.broadcast_to(fill, node.shape).copy()
    result[_region(node["padding"][::2], x.shape)] = x
    return result


def _gather(_: Node, values: Any, indices: Any) -> Any:
    return values[np.arange(len(values))[:, None], indices.clip(0, values.shape[1] - 1)]


def _strided(node: Node, x: Any) -> Any:
    strides = [step * x.strides[0] for step in node["steps"]]
    return np.lib.stride_tricks.as_strided(x[node["first"] :], node.shape, strides, writeable=False)


def _cast(node: Node, x: Any) -> Any:
    if node.inputs[0].dtype.is_float and node.dtype.is_integer:
        least, greatest = node.dtype.limits
        whole = np.fmax(np.rint(x.astype(np.float64)), least)  # NaN gives the least
        return np.where(whole >= greatest, greatest, whole.astype(node.dtype.numpy))
    return x.astype(np.float32) if node.dtype.is_float else x


def _widened(x: Any) -> Any:
    """Kernels compute narrow floats in fp32."""
    return x if x.dtype.kind in "biu" or x.itemsize >= 4 else x.astype(np.float32)


def _plain(function: Callable[..., Any]) -> Fold:
    return lambda _, *operands: function(*map(_widened, operands))


def _multiply(node: Node, a: Any, b: Any, *_: Any) -> Any:
    return _widened(a) * _widened(b) if node.dtype.is_float else np.multiply(a, b, dtype=node.dtype.numpy)


def _divide(a: Any, b: Any) -> Any:
    b = np.where(b == 0, 1, b)
    return (a - np.fmod(a, b)) // b


def _whole_power(base: Any, exponent: Any) -> Any:
    result = np.power(base, np.where(exponent < 0, exponent & 1, exponent))
    return np.where((exponent < 0) & (abs(base) != 1), 0, result)


def _extreme(first_wins: Callable[[Any, Any], Any]) -> Fold:
    def fold(node: Node, a: Any, b: Any) -> Any:
        a, b = _widened(a), _widened(b)
        return np.where(first_wins(a, b) | np.isnan(b if node["nan_mode"] == IGNORE_NAN else a), a, b)

    return fold


def _clamp(node: Node, x: Any) -> Any:
    x, low, high = _widened(x), node["min_val"], node["max_val"]
    x = np.where(~(x >= low) if node["nan_mode"] == IGNORE_NAN else x < low, low, x)
    return np.where(x > high, high, x)


def _negate(node: Node, x: Any, input_point: Any, output_point: Any) -> Any:
    if node.dtype.is_float:
        return -x
    negated = (input_point.astype(np.int32) - x) + output_point
    return negated.clip(*node.dtype.limits)


def _count(node: Node, count: Any) -> Any:
    return count & (63 if node.dtype.is_wide else 31)


def _shift_arithmetic(node: Node, x: Any, count: Any) -> Any:
    count = _count(node, count)
    last_bit = (count > 0) & (x >> count - 1 & 1).astype(bool)
    return (x >> count) + last_bit if node["round"] else x >> count


def _shift_logical(node: Node, x: Any, count: Any) -> Any:
    unsigned = f"u{x.itemsize}"
    return x.view(unsigned) >> _count(node, count).astype(unsigned)


def _reduction(function: Callable[..., Any]) -> Fold:
    return lambda node, x: function(x, axis=node["axis"], keepdims=True)


FOLDS: dict[str, Fold] = {
    "CONCAT": lambda node, *parts: np.concatenate(parts, node["axis"]),
    "GATHER": _gather,
    "PAD": _pad,
    "RESHAPE": lambda node, x: x.reshape(node.shape),
    "REVERSE": lambda node, x: np.flip(x, node["axis"]),
    "SLICE": lambda node, x: x[_region(node["start"], node.shape)],
    "STRIDED": _strided,
    "TILE": lambda node, x: np.tile(x, np.floor_divide(node.shape, x.shape).tolist()),
    "TRANSPOSE": lambda node, x: x.transpose(node["perms"]),
    "ABS": _plain(np.abs),
    "ADD": _plain(np.add),
    "ARITHMETIC_RIGHT_SHIFT": _shift_arithmetic,
    "BITWISE_AND": _plain(np.bitwise_and),
    "BITWISE_NOT": _plain(np.invert),
    "BITWISE_OR": _plain(np.bitwise_or),
    "BITWISE_XOR": _plain(np.bitwise_xor),
    "CAST": _cast,
    "CEIL": _plain(np.ceil),
    "CLAMP": _clamp,
    "DIVIDE": _plain(np.divide),
    "EQUAL": _plain(np.equal),
    "FLOOR": _plain(np.floor),
    "FMOD": _plain(np.fmod),
    "GREATER": _plain(np.greater),
    "GREATER_EQUAL": _plain(np.greater_equal),
    "INTDIV": _plain(_divide),
    "LOGICAL_AND": _plain(np.logical_and),
    "LOGICAL_LEFT_SHIFT": lambda node, x, count: x << _count(node, count),
    "LOGICAL_NOT": _plain(np.logical_not),
    "LOGICAL_OR": _plain(np.logical_or),
    "LOGICAL_RIGHT_SHIFT": _shift_logical,
    "LOGICAL_XOR": _plain(np.logical_xor),
    "MAXIMUM": _extreme(np.greater_equal),
    "MINIMUM": _extreme(np.less),
    "MUL": _multiply,
    "NEGATE": _negate,
    "POWER": _plain(_whole_power),
    "ROUND": _plain(np.rint),
    "SELECT": lambda _, condition, a, b: np.where(condition, a, b),
    "SQRT": _plain(np.sqrt),
    "SUB": _plain(np.subtract),
    "TRUNC": _plain(np.trunc),
    "REDUCE_ALL": _reduction(np.all),
    "REDUCE_ANY": _reduction(np.any),
    "REDUCE_ARGMAX": _reduction(np.argmax),
    "REDUCE_MAX": _reduction(np.max),
    "REDUCE_MIN": _reduction(np.min),
    "REDUCE_PRODUCT": _reduction(np.prod),
    "REDUCE_SUM": _reduction(np.sum),
}
