"""Reduces convolutions and MATMUL to bare sums of products, with biases and zero points as elementwise nodes.

CONTRACT takes x [N, *space, C] and weights [1 or N, features, *taps, C].
DEPTHWISE takes x [N, H, W, C] and weights [*taps, features].
Both yield accumulators, and read the attribute `fill` wherever a tap falls outside x.
"""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from vgfserve.compiler import build
from vgfserve.compiler.element_types import FP32, INT8, INT16, INT32, ElementType
from vgfserve.compiler.ir import Graph, Node, derived_constant
from vgfserve.compiler.passes.settings import Settings

# The attributes of a CONTRACT that is a product of matrices.
POINTWISE: dict[str, Any] = {"pad": (0, 0), "stride": (1,), "dilation": (1,), "kernel": (1,), "fill": 0}


def lower_convolutions(graph: Graph, _: Settings) -> Graph:
    def lower(node: Node) -> Node | None:
        match node.operator:
            case "CONV2D" | "CONV3D" | "DEPTHWISE_CONV2D":
                return lower_convolution(node)
            case "TRANSPOSE_CONV2D":
                return _lower_transposed(node)
            case "MATMUL":
                return _lower_matmul(node)
        return None

    return graph.rewrite(lower)


def _accumulator(node: Node) -> ElementType:
    # TOSA allows more precision than `acc_type` asks for.
    return FP32 if node.dtype.is_float else node.dtype


def _centred(x: Node, point: Node) -> Node:
    if x.dtype is not INT8 or point.uniform_value == 0:
        return x
    if x.contents is not None and point.is_constant:
        (least, greatest), zero = x.contents.extent, point.uniform_value
        dtype = INT8 if least - zero >= -128 and greatest - zero < 128 else INT16
        return derived_constant(
            f"minus {zero}", lambda array: array.astype(np.int16) - zero, dtype, x.shape, x
        )
    point = build.along_last_axis(point, len(x.shape))
    return build.subtract(build.cast(x, INT16), build.cast(point, INT16))


def split_zero_point(x: Node, point: Node) -> tuple[Node, int]:
    """x, and a known zero point that is still to be subtracted. Leaving it keeps x in 8 bits."""
    if x.dtype is INT8 and point.is_constant:
        return x, point.uniform_value
    return _centred(x, point), 0


def _sums(x: Node, axis: int) -> Node:
    if x.is_constant:
        total = partial(np.sum, axis=axis, dtype=np.int32, keepdims=True)
        return derived_constant(f"sum over {axis}", total, INT32, build.with_size(x.shape, axis, 1), x)
    return build.reduce_sum(build.cast(x, INT32), axis)


def _add_bias(total: Node, bias: Node) -> Node:
    return build.add(total, build.along_last_axis(build.cast(bias, total.dtype), len(total.shape)))


def lower_convolution(node: Node, groups: int = 1) -> Node:
    """With several groups, each share of a CONV2D's features reads only its own share of the channels."""
    x, weight, bias, input_point, weight_point = node.inputs
    x, fill = split_zero_point(x, input_point)
    weight = _centred(weight, weight_point)
    features = node.shape[-1]
    attributes = {key: node[key] for key in ("pad", "stride", "dilation")} | {"fill": fill}
    if node.operator == "DEPTHWISE_CONV2D":
        operator, attributes = "DEPTHWISE", attributes | {"kernel": weight.shape[:2]}
        weight = build.reshape(weight, *weight.shape[:2], features)
        table, depth_axis = build.reshape(weight, -1, features), 0
    else:
        operator, attributes = "CONTRACT", attributes | {"kernel": weight.shape[1:-1], "layout": "plain"}
        weight = build.reshape(weight, 1, *weight.shape)
        table, depth_axis = build.reshape(weight, features, -1), 1
    if fill:
        sums = build.reshape(_sums(table, depth_axis), features)
        bias = build.subtract(bias, build.multiply(sums, build.scalar(fill, INT32, 1)))
    total = Node(operator, _accumulator(node), node.shape, (x, weight), attributes, origin=node.origin)
    if groups > 1:
        return _in_groups(total, bias, groups, node.dtype)
    return build.cast(_add_bias(total, bias), node.dtype)


def _in_groups(total: Node, bias: Node, groups: int, dtype: ElementType) -> Node:
    """As x [groups, images, H, W, C] and weights [groups, features, 1, *taps, C]."""
    x, weight = total.inputs
    x = build.transpose(build.reshape(x, *x.shape[:-1], groups, -1), 3, 0, 1, 2, 4)
    weight = build.reshape(weight, groups, -1, 1, *weight.shape[2:])
    attributes = {name: POINTWISE[name] + total[name] for name in ("pad", "stride", "dilation", "kernel")}
    shape = (groups, *total.shape[:-1], weight.shape[1])
    sums = replace(total, shape=shape, inputs=(x, weight), attributes={**total.attributes, **attributes})
    sums = build.add(sums, build.reshape(build.cast(bias, sums.dtype), groups, 1, 1, 1, -1))
    return build.reshape(build.transpose(build.cast(sums, dtype), 1, 2, 3, 0, 4), *total.shape)


class _Phases(NamedTuple):
    """Neighbouring phases of a transposed convolution's stride, along one axis, with equally many taps."""

    first: int
    size: int
    taps: int


def _split_phases(extent: int, stride: int, dtype: ElementType) -> list[_Phases]:
    taps, longer = divmod(extent, stride)
    if not dtype.is_float:  # zero weights even out the phases; in floats, they would spread NaN and infinity
        return [_Phases(0, stride, taps + bool(longer))]
    parts = _Phases(0, longer, taps + 1), _Phases(longer, stride - longer, taps)
    return [part for part in parts if part.size and part.taps]


def _lower_transposed(node: Node) -> Node:
    """Ordinary convolutions compute the phases of the stride as channels, which are then interleaved."""
    x, weight, bias, input_point, weight_point = node.inputs
    weight = _centred(weight, weight_point)
    features, *extents, channels = weight.shape
    strides, accumulator = node["stride"], _accumulator(node)
    taps = [build.divide_up(extents[i], strides[i]) for i in range(2)]
    sizes = [x.shape[1 + i] + taps[i] - 1 for i in range(2)]
    for i in range(2):
        weight = build.window(weight, 1 + i, 0, taps[i] * strides[i])
    weight = build.reshape(weight, features, taps[0], strides[0], taps[1], strides[1], channels)

    def convolve(rows: _Phases, columns: _Phases) -> Node:
        part = weight
        for axis, phases in (1, rows), (3, columns):
            part = build.reverse(build.window(part, axis, 0, phases.taps), axis)
            part = build.window(part, axis + 1, phases.first, phases.size)
        part = build.reshape(build.transpose(part, 2, 4, 0, 1, 3, 5), -1, rows.taps, columns.taps, channels)
        pad = (rows.taps - 1, taps[0] - 1, columns.taps - 1, taps[1] - 1)
        convolution = replace(
            node,
            operator="CONV2D",
            dtype=accumulator,
            shape=(x.shape[0], *sizes, part.shape[0]),
            inputs=(x, part, build.scalar(0, accumulator, 1), input_point, build.scalar(0, part.dtype, 1)),
            attributes={"pad": pad, "stride": (1, 1), "dilation": (1, 1)},
        )
        total = lower_convolution(convolution)
        return build.reshape(total, x.shape[0], *sizes, rows.size, columns.size, features)

    down, across = (_split_phases(extents[i], strides[i], node.dtype) for i in range(2))
    total = build.concat([build.concat([convolve(r, c) for c in across], 4) for r in down], 3)
    for i in range(2):  # a stride longer than the kernel leaves gaps
        total = build.window(total, 3 + i, 0, strides[i])
    total = build.transpose(total, 0, 1, 3, 2, 4, 5)
    total = build.reshape(total, x.shape[0], sizes[0] * strides[0], sizes[1] * strides[1], features)
    for i in range(2):
        total = build.window(total, 1 + i, -node["out_pad"][2 * i], node.shape[1 + i])
    return build.cast(_add_bias(total, bias), node.dtype)


def _lower_matmul(node: Node) -> Node:
    a, b, a_point, b_point = node.inputs
    groups, depth, features = b.shape
    weight = build.reshape(build.transpose(b, 0, 2, 1), groups, features, 1, depth)
    attributes = {**POINTWISE, "layout": "plain"}
    total = Node("CONTRACT", _accumulator(node), node.shape, (a, weight), attributes, origin=node.origin)
    if a.dtype is INT8:
        # sum((a - p)(b - q)) = sum(ab) - p sum(b) - q (sum(a) - depth p), which keeps the product in 8 bits.
        p, q = (build.along_last_axis(build.cast(point, INT32), 3) for point in (a_point, b_point))
        if a_point.uniform_value != 0:
            total = build.subtract(total, build.multiply(_sums(b, 1), p))
        if b_point.uniform_value != 0:
            centred_sums = build.subtract(_sums(a, 2), build.multiply(p, build.scalar(depth, INT32, 3)))
            total = build.subtract(total, build.multiply(centred_sums, q))
    return build.cast(total, node.dtype)
