"""Turns AVG_POOL2D into a sum over each window, then a scale that depends on how much of it is padding.

A large global pool of either kind becomes a reduction, which spreads it over many threads.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vgfserve.compiler import build
from vgfserve.compiler.element_types import FP32, INT8, INT32
from vgfserve.compiler.ir import Graph, Node, constant
from vgfserve.compiler.operators.attributes import SINGLE_ROUND
from vgfserve.compiler.passes.convolutions import split_zero_point
from vgfserve.compiler.passes.settings import Settings

_LARGE_WINDOW = 64


def lower_pools(graph: Graph, _: Settings) -> Graph:
    def lower(node: Node) -> Node | None:
        match node.operator:
            case "AVG_POOL2D":
                return _lower_average(node)
            case "MAX_POOL2D" if _is_large_and_global(node):
                attributes = {"axis": 2, "nan_mode": node["nan_mode"]}
                inputs = (_as_one_row(node.inputs[0]),)
                return replace(node, operator="REDUCE_MAX", inputs=inputs, attributes=attributes)
        return None

    return graph.rewrite(lower)


def _is_large_and_global(node: Node) -> bool:
    kernel = node["kernel"]
    return math.prod(kernel) > _LARGE_WINDOW and kernel == node.inputs[0].shape[1:3] and not any(node["pad"])


def _as_one_row(x: Node) -> Node:
    return build.reshape(x, x.shape[0], 1, -1, x.shape[3])


def _lower_average(node: Node) -> Node:
    x, input_point, output_point = node.inputs
    x, fill = split_zero_point(x, input_point)
    accumulator = FP32 if node.dtype.is_float else INT32
    area = math.prod(node["kernel"])
    if _is_large_and_global(node):
        total = build.reduce_sum(_as_one_row(build.cast(x, accumulator)), 2)
    else:
        window = {key: node[key] for key in ("kernel", "stride", "pad")}
        total = Node("SUM_POOL", accumulator, node.shape, (x,), window | {"fill": fill})
    total = replace(total, origin=node.origin)

    counts = (_covered(node, 0)[:, None] * _covered(node, 1))[None, :, :, None]
    if node.dtype.is_float:
        return build.cast(build.multiply(total, constant(1 / counts, FP32)), node.dtype)
    # The specification's reciprocal_scale.
    bits = np.frexp(counts - 1)[1].astype(np.int64)
    operands = (
        build.subtract(total, build.scalar(fill * area, INT32, 4)),
        constant((((1 << 30) + 1) << bits) // counts, INT32),
        constant(30 + bits, INT8),
        build.scalar(0, INT32, 4),
        build.along_last_axis(output_point, 4),
    )
    attributes = {"scale32": 1, "rounding_mode": SINGLE_ROUND}
    attributes |= dict.fromkeys(("per_channel", "input_unsigned", "output_unsigned"), 0)
    return Node("RESCALE", node.dtype, node.shape, operands, attributes)


def _covered(node: Node, axis: int) -> NDArray[Any]:
    """How many positions of each window lie inside the input, along one spatial axis."""
    size, extent = node.inputs[0].shape[1 + axis], node["kernel"][axis]
    if not any(node["pad"][2 * axis : 2 * axis + 2]):
        return np.array([extent])
    starts = np.arange(node.shape[1 + axis]) * node["stride"][axis] - node["pad"][2 * axis]
    covered: NDArray[Any] = (starts + extent).clip(max=size) - starts.clip(min=0)
    return covered
