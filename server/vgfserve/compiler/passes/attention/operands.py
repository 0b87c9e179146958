"""Finds the tensors behind the queries, keys and values: before they were widened, scaled or repeated."""

import math
from dataclasses import replace

from vgfserve.compiler import build
from vgfserve.compiler.element_types import ElementType
from vgfserve.compiler.ir import Node
from vgfserve.compiler.passes.attention.trail import Trail, is_float_cast, scaling

_VIEWS = ("RESHAPE", "TRANSPOSE", "SLICE", "TILE")


def narrowest(operand: Node, *, unscale: bool) -> tuple[Node, float]:
    """The same view of the narrowest tensor that gives the operand, and the factor that is then missing."""
    views, scale = [], 1.0
    while True:
        if operand.operator in _VIEWS:
            views.append(operand)
            operand = operand.inputs[0]
        elif is_float_cast(operand) and operand.inputs[0].dtype.size < operand.dtype.size:
            operand = operand.inputs[0]
        elif unscale and (scaled := scaling(operand)):
            operand, scale = scaled[0], scale * scaled[1]
        else:
            return _viewed(operand, views), scale


def converted(operand: Node, dtype: ElementType) -> Node:
    """The cast goes before the views, where the kernel that stores the tensor can make it."""
    views = []
    while operand.operator in _VIEWS:
        views.append(operand)
        operand = operand.inputs[0]
    return _viewed(build.cast(operand, dtype), views)


def _viewed(source: Node, views: list[Node]) -> Node:
    for view in reversed(views):
        source = replace(view, dtype=source.dtype, inputs=(source,))
    return source


def flip(matrices: Node) -> Node:
    return build.transpose(matrices, 0, 2, 1)


def unrepeated(matrices: Node) -> Node:
    """One of each run of equal matrices, where a TILE repeats them. Otherwise all of them."""
    count, rows, columns = matrices.shape
    source, is_flipped = Trail().source(matrices), False
    if source.operator != "TILE":
        source, is_flipped = Trail().flipped_source(matrices, rows, columns) or matrices, True
    if source.operator != "TILE" or source.dtype is not matrices.dtype:
        return matrices
    [single] = source.inputs
    first = next((axis for axis, times in enumerate(source["multiples"]) if times > 1), 0)
    if math.prod(single.shape[first:]) != rows * columns or count % (single.size // (rows * columns)):
        return matrices
    if single.shape[first + 1 :] != source.shape[first + 1 :]:
        return matrices
    if is_flipped:
        return flip(build.reshape(single, -1, columns, rows))
    return build.reshape(single, -1, rows, columns)
