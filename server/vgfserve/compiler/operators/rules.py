"""The table's shape rules, with the specification's ERROR_IF rules on shapes and attributes.

A size may be `Unknown`. `require` passes over such conditions, but a branch on one ends the rule early.
"""

import math
import operator
from collections.abc import Sequence

from vgfserve.compiler.build import with_size
from vgfserve.compiler.element_types import INT8, INT32, INT48
from vgfserve.compiler.ir import Node, Shape
from vgfserve.compiler.operators import types
from vgfserve.compiler.operators.attributes import BILINEAR, DOUBLE_ROUND
from vgfserve.compiler.operators.unknown import is_known, require, require_all


def shape_at_rank(x: Node, rank: int) -> Shape:
    require(len(x.shape) == rank, f"an operand has rank {len(x.shape)}, not {rank}")
    return x.shape


def _require_equal(first: Shape, second: Shape, message: str) -> None:
    require_all([len(first) == len(second), *map(operator.eq, first, second)], message)


def _require_single(x: Node, what: str) -> None:
    require_all((size == 1 for size in x.shape), f"{what} must be a single value")


def checked_list(node: Node, name: str, length: int, least: float = -math.inf) -> Shape:
    values: Shape = node[name]
    require(len(values) == length, f"'{name}' has {len(values)} values, not {length}")
    require(min(values) >= least, f"'{name}' is {list(values)}, but may not be below {least}")
    return values


def _axis(node: Node) -> int:
    axis: int = node["axis"]
    require(0 <= axis < len(node.inputs[0].shape), f"there is no axis {axis}")
    return axis


def _steps(span: int, stride: int) -> int:
    require(span >= 0, "the window does not fit the input")
    require(span % stride == 0, f"a stride of {stride} does not divide the span {span}")
    return span // stride + 1


def _zero_point(point: Node, allowed: Sequence[int] = (0,)) -> None:
    _require_single(point, "a zero point")
    if point.dtype is not INT8 and point.is_constant:
        require(point.uniform_value in allowed, f"the zero point of {point.dtype} must be zero")


def _accumulator(node: Node) -> None:
    (accumulator, inputs), dtype = types.ACCUMULATORS[node["acc_type"]], node.inputs[0].dtype
    require(dtype in inputs, f"{dtype} cannot accumulate in {accumulator}")


def declared(node: Node) -> Shape:
    return node.shape


def broadcast(node: Node, count: int | None = None) -> Shape:
    """Of the first `count` operands, or all."""
    shapes = [shape_at_rank(operand, len(node.inputs[0].shape)) for operand in node.inputs[:count]]
    result = []
    for sizes in zip(*shapes, strict=True):
        full = set(filter(is_known, sizes)) - {1}
        require(len(full) <= 1, "the shapes do not broadcast")
        result.append(full.pop() if full else math.prod(sizes))  # the product is 1, or unknown
    return tuple(result)


def argmax(node: Node) -> Shape:
    axis, shape = _axis(node), node.inputs[0].shape
    return shape[:axis] + shape[axis + 1 :] or (1,)


def reduce(node: Node) -> Shape:
    return with_size(node.inputs[0].shape, _axis(node), 1)


def _slide(node: Node, sizes: Sequence[int], extents: Sequence[int]) -> Shape:
    pad, stride = checked_list(node, "pad", 2 * len(sizes), 0), checked_list(node, "stride", len(sizes), 1)
    spans = [size + pad[2 * i] + pad[2 * i + 1] for i, size in enumerate(sizes)]
    require_all((span < 2**31 for span in spans), "the padding is too large")
    return tuple(
        _steps(span - extent, step) for span, extent, step in zip(spans, extents, stride, strict=True)
    )


def _slide_dilated(node: Node, sizes: Sequence[int], taps: Sequence[int]) -> Shape:
    dilation = checked_list(node, "dilation", len(taps), 1)
    return _slide(node, sizes, [(count - 1) * step + 1 for count, step in zip(taps, dilation, strict=True)])


def pool(node: Node) -> Shape:
    batch, height, width, channels = shape_at_rank(node.inputs[0], 4)
    kernel = checked_list(node, "kernel", 2, 1)
    sizes = _slide(node, (height, width), kernel)
    require_all(
        (pad < kernel[i // 2] for i, pad in enumerate(node["pad"])), "'pad' must be less than 'kernel'"
    )
    require(math.prod(kernel) < 2**31, "'kernel' is too large")
    return (batch, *sizes, channels)


def average_pool(node: Node) -> Shape:
    _accumulator(node)
    for point in node.inputs[1:]:
        _zero_point(point)
    return pool(node)


def convolution(node: Node) -> Shape:
    _accumulator(node)
    x, weight, bias, *points = node.inputs
    rank = 5 if node.operator == "CONV3D" else 4
    batch, *sizes, channels = shape_at_rank(x, rank)
    if node.operator == "DEPTHWISE_CONV2D":
        *taps, weight_channels, multiplier = shape_at_rank(weight, rank)
        features = weight_channels * multiplier
    else:
        features, *taps, weight_channels = shape_at_rank(weight, rank)
    require(weight_channels == channels, "the input and the weights differ in channels")
    message = f"the bias must have 1 or {features} values"
    require(len(bias.shape) == 1, message)
    if is_known(bias.size) and bias.size > 1:
        require(bias.size == features, message)
    for point in points:
        _zero_point(point)
    if node.operator != "TRANSPOSE_CONV2D":
        return (batch, *_slide_dilated(node, sizes, taps), features)
    pad, stride = checked_list(node, "out_pad", 4), checked_list(node, "stride", 2, 1)
    require_all((value > -taps[i // 2] for i, value in enumerate(pad)), "'out_pad' crops a whole kernel")
    grown = ((sizes[i] - 1) * stride[i] + pad[2 * i] + pad[2 * i + 1] + taps[i] for i in range(2))
    return (batch, *grown, features)


def depthwise(node: Node) -> Shape:
    (batch, *sizes, channels), (*taps, features) = (
        shape_at_rank(node.inputs[0], 4),
        shape_at_rank(node.inputs[1], 3),
    )
    _require_equal(tuple(taps), node["kernel"], "the weights do not match 'kernel'")
    require(features % channels == 0, "the features are not a multiple of the channels")
    return (batch, *_slide_dilated(node, sizes, taps), features)


def contract(node: Node) -> Shape:
    (x, weight), taps = node.inputs, node["kernel"]
    batch, *sizes, channels = shape_at_rank(x, len(taps) + 2)
    if node["layout"] == "plain":
        groups, features, *rest = weight.shape
        _require_equal(tuple(rest), (*taps, channels), "the weights do not match 'kernel' and the channels")
    elif node["layout"] == "cooperative-matrix":
        groups, features, depth = shape_at_rank(weight, 3)
        require(depth >= math.prod(taps) * channels, "the weights are not as deep as the patches")
    else:
        groups, steps, features, packing = shape_at_rank(weight, 4)
        require(steps * packing == math.prod(taps) * channels, "the weights are not as deep as the patches")
    require(groups in (1, batch), "the input and the weights differ in batch")
    return (batch, *_slide_dilated(node, sizes, taps), features)


def matmul(node: Node) -> Shape:
    a, b = (shape_at_rank(operand, 3) for operand in node.inputs[:2])
    _require_equal((a[0], a[2]), b[:2], "the operands' shapes do not match")
    for point in node.inputs[2:]:
        _zero_point(point)
    return (*a[:2], b[2])


def attention(node: Node) -> Shape:
    """softmax(keep ? scale * queries . keys + bias : fill) . values, where heads share their group's keys.

    The last three operands broadcast against 'shape', which is any shape of the scores that keeps their rows.
    """
    queries, keys, values, *masks = node.inputs
    groups, heads, rows, depth = shape_at_rank(queries, 4)
    _, length, width = shape_at_rank(values, 3)
    _require_equal(keys.shape, (groups, length, depth), "the keys do not match the queries and values")
    require(values.shape[0] == groups, "the queries and the values differ in groups")
    scores = node["shape"]
    require((math.prod(scores[:-1]), scores[-1]) == (groups * heads * rows, length), "'shape' does not fit")
    for mask in masks:
        sizes = zip(shape_at_rank(mask, len(scores)), scores, strict=True)
        require(all(size in (1, full) for size, full in sizes), "a mask does not broadcast against 'shape'")
    require(0 < node["scale"] < math.inf, "'scale' must be positive")
    return groups, heads, rows, width


def fourier(node: Node) -> Shape:
    batch, height, width = shape = shape_at_rank(node.inputs[0], 3)
    _require_equal(node.inputs[-1].shape, shape, "the real and imaginary parts differ in shape")
    sizes = (size for part in node.inputs for size in part.shape[1:])
    require_all((size.bit_count() == 1 for size in sizes), "the height and width must be powers of two")
    return shape if node.operator == "FFT2D" else (batch, height, width // 2 + 1)


def clamp(node: Node) -> Shape:
    low, high = node["min_val"], node["max_val"]
    require(low <= high, "'min_val' must be at most 'max_val', and neither may be NaN")
    if node.dtype.is_integer:
        least, greatest = node.dtype.limits
        require(least <= low and high <= greatest, f"the bounds do not fit {node.dtype}")
    return node.inputs[0].shape


def multiply(node: Node) -> Shape:
    for shift in node.inputs[2:]:  # passes leave it out
        _require_single(shift, "'shift'")
        allowed = range(64 if node.inputs[0].dtype is INT32 else 1)
        if shift.is_constant:
            require(shift.uniform_value in allowed, "'shift' is 0 to 63 for int32, and else 0")
    return broadcast(node, 2)


def negate(node: Node) -> Shape:
    for point in node.inputs[1:]:
        _zero_point(point)
    return node.inputs[0].shape


def table(node: Node) -> Shape:
    x, values = node.inputs
    length = 256 if x.dtype is INT8 else 513
    _require_equal(values.shape, (length,), f"the table must have {length} values")
    return x.shape


def rescale(node: Node) -> Shape:
    x, multiplier, shift, input_point, output_point = node.inputs
    is_lowered = len(multiplier.shape) > 1  # then the scales broadcast, like any operand
    if not is_lowered:
        channels = x.shape[-1] if node["per_channel"] else 1
        counts = multiplier.size == channels, shift.size == channels, multiplier.size == shift.size
        require_all(counts, f"there must be {channels} multipliers and shifts")
    require((multiplier.dtype is INT32) == node["scale32"], "'scale32' disagrees with the multiplier")
    require(not (node["scale32"] and x.dtype is INT48), "int48 needs a 16-bit multiplier")
    require(node["scale32"] or node["rounding_mode"] != DOUBLE_ROUND, "DOUBLE_ROUND needs 'scale32'")
    unsigned = node["input_unsigned"], node["output_unsigned"]
    require(not all(unsigned), "the input and the output cannot both be unsigned")
    require(not any(unsigned) or max(x.dtype.bits, node.dtype.bits) <= 16, "unsigned needs 8 or 16 bits")
    for point, is_unsigned in zip((input_point, output_point), unsigned, strict=True):
        _zero_point(point, (0, -32768) if is_unsigned else (0,))
    if shift.contents is not None:
        least, greatest = shift.contents.extent
        require(least >= 2 and greatest <= 62, "'shift' must be from 2 to 62")
    return broadcast(node) if is_lowered else x.shape


def concat(node: Node) -> Shape:
    axis, first = _axis(node), node.inputs[0].shape
    shapes = [shape_at_rank(part, len(first)) for part in node.inputs]
    for sizes in zip(*(with_size(shape, axis, 0) for shape in shapes), strict=True):
        require(len(set(filter(is_known, sizes))) <= 1, "the shapes differ off the axis")
    return with_size(first, axis, sum(shape[axis] for shape in shapes))


def pad(node: Node) -> Shape:
    x, fill = node.inputs
    _require_single(fill, "'pad_const'")
    padding = checked_list(node, "padding", 2 * len(x.shape), 0)
    return tuple(size + padding[2 * i] + padding[2 * i + 1] for i, size in enumerate(x.shape))


def reshape(node: Node) -> Shape:
    size, shape = node.inputs[0].size, node["shape"]
    if shape.count(-1) == 1 and math.prod(shape) < 0:
        shape = with_size(shape, shape.index(-1), size // -math.prod(shape))
    require(math.prod(shape) == size, f"{size} elements do not fill the shape {list(node['shape'])}")
    return tuple(shape)


def reverse(node: Node) -> Shape:
    _axis(node)
    return node.inputs[0].shape


def slice_(node: Node) -> Shape:
    shape = node.inputs[0].shape
    left = [
        full - start for full, start in zip(shape, checked_list(node, "start", len(shape), 0), strict=True)
    ]
    sizes = [
        rest if size == -1 else size
        for rest, size in zip(left, checked_list(node, "size", len(shape)), strict=True)
    ]
    require_all(
        [*(size > 0 for size in sizes), *map(operator.le, sizes, left)], "the slice leaves the tensor"
    )
    return tuple(sizes)


def strided(node: Node) -> Shape:
    (length,), sizes = shape_at_rank(node.inputs[0], 1), tuple(node["size"])
    steps = checked_list(node, "steps", len(sizes), 0)
    last = node["first"] + sum((size - 1) * step for size, step in zip(sizes, steps, strict=True))
    require(node["first"] >= 0 and last < length, "the view leaves the tensor")
    return sizes


def tile(node: Node) -> Shape:
    shape = node.inputs[0].shape
    return tuple(
        size * count
        for size, count in zip(shape, checked_list(node, "multiples", len(shape), 1), strict=True)
    )


def transpose(node: Node) -> Shape:
    shape = node.inputs[0].shape
    require(sorted(node["perms"]) == list(range(len(shape))), "'perms' is not a permutation of the axes")
    return tuple(shape[axis] for axis in node["perms"])


def gather(node: Node) -> Shape:
    batch, _, channels = shape_at_rank(node.inputs[0], 3)
    index_batch, count = shape_at_rank(node.inputs[1], 2)
    require(index_batch == batch, "the values and the indices differ in batch")
    return batch, count, channels


def scatter(node: Node) -> Shape:
    _require_equal(node.inputs[2].shape, gather(node), "the updates do not match the indices")
    return node.inputs[0].shape


def scatter_state(node: Node) -> Shape:
    """Its values are the version that it overwrites: given `shape`, transposed, and then cut into rows."""
    version, indices, updates = node.inputs
    batch, count, channels = shape_at_rank(updates, 3)
    _require_equal(indices.shape, (batch, count), "the updates do not match the indices")
    require(version.size % (batch * channels) == 0, "the state is not a whole number of rows")
    require(sorted(node["perms"]) == list(range(len(node["shape"]))), "'perms' does not fit 'shape'")
    return reshape(node)


def merge(node: Node) -> Shape:
    pairs, runs, length = shape_at_rank(node.inputs[0], 3)
    require(runs == 2, "the runs are not in pairs")
    require(node["kept"] <= 2 * length, "'kept' is more than a pair of runs holds")
    return pairs, node["kept"]


def resize_by_mode(node: Node) -> Shape:
    allowed = types.BILINEAR if node["mode"] == BILINEAR else types.unary(*types.ALL)
    require(
        (node.inputs[0].dtype, node.dtype) in allowed,
        f"TOSA does not define this operator for these types and a result of {node.dtype}",
    )
    return resize(node)


def resize(node: Node) -> Shape:
    batch, *sizes, channels = shape_at_rank(node.inputs[0], 4)
    scale, offset, border = (
        checked_list(node, "scale", 4, 1),
        checked_list(node, "offset", 2),
        checked_list(node, "border", 2),
    )
    resized = []
    for i, size in enumerate(sizes):
        up, down = scale[2 * i : 2 * i + 2]
        require(up <= 2048 and down < 16 * up, "'scale' is out of range")
        require(-up <= offset[i] < 16 * up, "'offset' is out of range")
        require(-16 * up <= border[i] < up, "'border' is out of range")
        resized.append(_steps((size - 1) * up - offset[i] + border[i], down))
    require_all((size < 16384 for size in (*sizes, *resized)), "heights and widths must be below 16384")
    return (batch, *resized, channels)
