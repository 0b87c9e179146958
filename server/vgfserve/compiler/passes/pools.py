"""Turns AVG_POOL2D into a sum over each window, then a scale that depends on how much of it is padding."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vgfserve.compiler import build
from vgfserve.compiler.element_types import FP32, INT8, INT32
from vgfserve.compiler.ir import Graph, Node, constant
from vgfserve.compiler.passes.convolutions import split_zero_point
from vgfserve.compiler.passes.settings import Settings
from vgfserve.compiler.tosa.instructions import SINGLE_ROUND

_LARGE_WINDOW = 64


def lower_average_pools(graph: Graph, _: Settings) -> Graph:
    return graph.rewrite(lambda node: _lower(node) if node.operator == "AVG_POOL2D" else None)


def _lower(node: Node) -> Node:
    x, input_point, output_point = node.inputs
    x, fill = split_zero_point(x, input_point)
    accumulator = FP32 if node.dtype.is_float else INT32
    area = math.prod(node["kernel"])
    if area > _LARGE_WINDOW and node["kernel"] == x.shape[1:3] and not any(node["pad"]):
        # A reduction spreads a global pool over many threads.
        rows = build.reshape(build.cast(x, accumulator), x.shape[0], 1, area, -1)
        total = build.reduce_sum(rows, 2)
    else:
        total = Node("SUM_POOL", accumulator, node.shape, (x,), {**node.attributes, "fill": fill})

    counts = (_covered(node, 0)[:, None] * _covered(node, 1))[None, :, :, None]
    if node.dtype.is_float:
        mean = build.multiply(total, constant(1 / counts, FP32))
        return Node("CAST", node.dtype, node.shape, (mean,), origin=node.origin)
    # The specification's reciprocal_scale.
    bits = np.frexp(counts - 1)[1].astype(np.int64)
    operands = (
        build.subtract(total, build.scalar(fill * area, INT32, 4)),
        constant((((1 << 30) + 1) << bits) // counts, INT32),
        constant(30 + bits, INT8),
        build.scalar(0, INT32, 4),
        build.along_last_axis(output_point, 4),
    )
    attributes = {"rounding_mode": SINGLE_ROUND, "input_unsigned": False, "output_unsigned": False}
    return Node("RESCALE", node.dtype, node.shape, operands, attributes, origin=node.origin)


def _covered(node: Node, axis: int) -> NDArray[Any]:
    """How many positions of each window lie inside the input, along one spatial axis."""
    size, extent = node.inputs[0].shape[1 + axis], node["kernel"][axis]
    if not any(node["pad"][2 * axis : 2 * axis + 2]):
        return np.array([extent])
    starts = np.arange(node.shape[1 + axis]) * node["stride"][axis] - node["pad"][2 * axis]
    covered: NDArray[Any] = (starts + extent).clip(max=size) - starts.clip(min=0)
    return covered
