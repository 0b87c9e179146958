"""Steps that reductions, windows and contractions share."""

import math
from collections.abc import Sequence

from vgfserve.compiler.element_types import INT48, ElementType
from vgfserve.compiler.ir import Node
from vgfserve.compiler.kernels.wide import Wide
from vgfserve.compiler.operators.attributes import IGNORE_NAN
from vgfserve.spirv.values import Value


def add_product(dtype: ElementType, total: Value, a: Value, b: Value) -> Value:
    if dtype is INT48:  # the product of two int16 fits a word
        return (Wide.of(total) + Wide.of(a * b)).packed()
    return a.multiply_add(b, total)


def extreme_identity(node: Node, *, largest: bool) -> float:
    """What a search for the largest or smallest element of the node's first input starts from."""
    dtype = node.inputs[0].dtype
    if not dtype.is_float:
        return dtype.limits[not largest]
    if node["nan_mode"] == IGNORE_NAN:
        return math.nan
    return -math.inf if largest else math.inf


def dot(first: Sequence[Value], second: Sequence[Value], total: Value | None = None) -> Value:
    """The sum of the floats' products, added to `total` if there is one."""
    for a, b in zip(first, second, strict=True):
        total = a * b if total is None else a.multiply_add(b, total)
    assert total is not None
    return total
