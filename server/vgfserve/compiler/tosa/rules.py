"""Shape inference, and the specification's ERROR_IF rules on shapes and attributes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from vgfserve.compiler import element_types as types
from vgfserve.compiler.build import with_size
from vgfserve.compiler.errors import InvalidGraphError
from vgfserve.compiler.ir import Graph, Node, Shape
from vgfserve.compiler.tosa.declarations import check_shape
from vgfserve.compiler.tosa.instructions import DOUBLE_ROUND
from vgfserve.compiler.tosa.type_rules import check_types

Rule = Callable[[Node], Shape]
_RULES: dict[str, Rule] = {}


def infer_shapes(graph: Graph, input_shapes: Sequence[Sequence[int]]) -> Graph:
    """The graph with every shape known, once each operator has been checked."""
    if len(input_shapes) != len(graph.inputs):
        raise InvalidGraphError(f"the graph has {len(graph.inputs)} inputs, not {len(input_shapes)}")
    given = {node: tuple(shape) or (1,) for node, shape in zip(graph.inputs, input_shapes, strict=True)}

    def infer(node: Node) -> Node:
        if node.data is not None:
            return node
        try:
            if node in given:
                shape = given[node]
            else:
                check_types(node)
                shape = _RULES.get(node.operator, _broadcast)(node)
            agrees = len(shape) == len(node.shape) and all(map(lambda a, b: b in (a, -1), shape, node.shape))
            _require(agrees, f"the shape is {list(shape)}, but is declared as {list(node.shape)}")
        except InvalidGraphError as error:
            operands = ", ".join(f"{operand.dtype}{list(operand.shape)}" for operand in node.inputs[:6])
            raise InvalidGraphError(f"{node.origin or 'input'}({operands}): {error}") from None
        node = replace(node, shape=shape)
        check_shape(shape, repr(node))
        return node

    return graph.rewrite(infer)


def _rule(*operators: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(operators, rule))
        return rule

    return register


def _require(condition: object, message: str) -> None:
    if not condition:
        raise InvalidGraphError(message)


def _shape(x: Node, rank: int) -> Shape:
    _require(len(x.shape) == rank, f"an operand has rank {len(x.shape)}, not {rank}")
    return x.shape


def _list(node: Node, name: str, length: int, least: float = -math.inf) -> Shape:
    values: Shape = node[name]
    _require(len(values) == length, f"'{name}' has {len(values)} values, not {length}")
    _require(min(values) >= least, f"'{name}' is {list(values)}, but may not be below {least}")
    return values


def _axis(node: Node) -> int:
    axis: int = node["axis"]
    _require(0 <= axis < len(node.inputs[0].shape), f"there is no axis {axis}")
    return axis


def _steps(span: int, stride: int) -> int:
    _require(span >= 0, "the window does not fit the input")
    _require(span % stride == 0, f"a stride of {stride} does not divide the span {span}")
    return span // stride + 1


def _zero_point(point: Node, allowed: Sequence[int] = (0,)) -> None:
    _require(point.shape == (1,), "a zero point must be a single value")
    if point.dtype is not types.INT8 and point.data is not None:
        _require(point.uniform_value in allowed, f"the zero point of {point.dtype} must be zero")


def _broadcast(node: Node, count: int | None = None) -> Shape:
    shapes = [_shape(operand, len(node.inputs[0].shape)) for operand in node.inputs[:count]]
    result = tuple(map(max, zip(*shapes, strict=True)))
    fits = all(size in (1, full) for shape in shapes for size, full in zip(shape, result, strict=True))
    _require(fits, "the shapes do not broadcast")
    return result


@_rule("ARGMAX")
def _argmax(node: Node) -> Shape:
    axis, shape = _axis(node), node.inputs[0].shape
    return shape[:axis] + shape[axis + 1 :] or (1,)


@_rule("REDUCE_ALL", "REDUCE_ANY", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PRODUCT", "REDUCE_SUM")
def _reduce(node: Node) -> Shape:
    return with_size(node.inputs[0].shape, _axis(node), 1)


def _slide(node: Node, sizes: Shape, extents: Sequence[int]) -> Shape:
    pad, stride = _list(node, "pad", 2 * len(sizes), 0), _list(node, "stride", len(sizes), 1)
    spans = [size + pad[2 * i] + pad[2 * i + 1] for i, size in enumerate(sizes)]
    _require(max(spans) < 2**31, "the padding is too large")
    return tuple(
        _steps(span - extent, step) for span, extent, step in zip(spans, extents, stride, strict=True)
    )


@_rule("AVG_POOL2D", "MAX_POOL2D")
def _pool(node: Node) -> Shape:
    batch, height, width, channels = _shape(node.inputs[0], 4)
    kernel = _list(node, "kernel", 2, 1)
    sizes = _slide(node, (height, width), kernel)
    _require(
        all(pad < kernel[i // 2] for i, pad in enumerate(node["pad"])), "'pad' must be less than 'kernel'"
    )
    _require(math.prod(kernel) < 2**31, "'kernel' is too large")
    for point in node.inputs[1:]:
        _zero_point(point)
    return (batch, *sizes, channels)


@_rule("CONV2D", "CONV3D", "DEPTHWISE_CONV2D", "TRANSPOSE_CONV2D")
def _convolution(node: Node) -> Shape:
    x, weight, bias, *points = node.inputs
    rank = 5 if node.operator == "CONV3D" else 4
    batch, *sizes, channels = _shape(x, rank)
    if node.operator == "DEPTHWISE_CONV2D":
        *taps, weight_channels, multiplier = _shape(weight, rank)
        features = channels * multiplier
    else:
        features, *taps, weight_channels = _shape(weight, rank)
    _require(weight_channels == channels, "the input and the weights differ in channels")
    _require(bias.shape in ((1,), (features,)), f"the bias must have 1 or {features} values")
    for point in points:
        _zero_point(point)
    if node.operator != "TRANSPOSE_CONV2D":
        dilation = _list(node, "dilation", rank - 2, 1)
        extents = [(count - 1) * step + 1 for count, step in zip(taps, dilation, strict=True)]
        return (batch, *_slide(node, tuple(sizes), extents), features)
    pad, stride = _list(node, "out_pad", 4), _list(node, "stride", 2, 1)
    _require(all(value > -taps[i // 2] for i, value in enumerate(pad)), "'out_pad' crops a whole kernel")
    grown = ((sizes[i] - 1) * stride[i] + pad[2 * i] + pad[2 * i + 1] + taps[i] for i in range(2))
    return (batch, *grown, features)


@_rule("MATMUL")
def _matmul(node: Node) -> Shape:
    a, b = (_shape(operand, 3) for operand in node.inputs[:2])
    _require((a[0], a[2]) == b[:2], "the operands' shapes do not match")
    for point in node.inputs[2:]:
        _zero_point(point)
    return (*a[:2], b[2])


@_rule("FFT2D", "RFFT2D")
def _fourier(node: Node) -> Shape:
    batch, height, width = shape = _shape(node.inputs[0], 3)
    _require(node.inputs[-1].shape == shape, "the real and imaginary parts differ in shape")
    _require(height.bit_count() == width.bit_count() == 1, "the height and width must be powers of two")
    return shape if node.operator == "FFT2D" else (batch, height, width // 2 + 1)


@_rule("CLAMP")
def _clamp(node: Node) -> Shape:
    low, high = node["min_val"], node["max_val"]
    _require(low <= high, "'min_val' must be at most 'max_val', and neither may be NaN")
    if node.dtype.is_integer:
        least, greatest = node.dtype.limits
        _require(least <= low and high <= greatest, f"the bounds do not fit {node.dtype}")
    return node.inputs[0].shape


@_rule("MUL")
def _multiply(node: Node) -> Shape:
    shift = node.inputs[2]
    _require(shift.shape == (1,), "'shift' must be a single value")
    allowed = range(64 if node.inputs[0].dtype is types.INT32 else 1)
    _require(shift.data is None or shift.uniform_value in allowed, "'shift' is 0 to 63 for int32, and else 0")
    return _broadcast(node, 2)


@_rule("NEGATE")
def _negate(node: Node) -> Shape:
    for point in node.inputs[1:]:
        _zero_point(point)
    return node.inputs[0].shape


@_rule("TABLE")
def _table(node: Node) -> Shape:
    x, table = node.inputs
    length = 256 if x.dtype is types.INT8 else 513
    _require(table.shape == (length,), f"the table must have {length} values")
    return x.shape


@_rule("RESCALE")
def _rescale(node: Node) -> Shape:
    x, multiplier, shift, input_point, output_point = node.inputs
    channels = x.shape[-1] if node["per_channel"] else 1
    _require(
        multiplier.shape == shift.shape == (channels,), f"there must be {channels} multipliers and shifts"
    )
    _require((multiplier.dtype is types.INT32) == node["scale32"], "'scale32' disagrees with the multiplier")
    _require(not (node["scale32"] and x.dtype is types.INT48), "int48 needs a 16-bit multiplier")
    _require(node["scale32"] or node["rounding_mode"] != DOUBLE_ROUND, "DOUBLE_ROUND needs 'scale32'")
    unsigned = node["input_unsigned"], node["output_unsigned"]
    _require(not all(unsigned), "the input and the output cannot both be unsigned")
    _require(not any(unsigned) or max(x.dtype.bits, node.dtype.bits) <= 16, "unsigned needs 8 or 16 bits")
    for point, is_unsigned in zip((input_point, output_point), unsigned, strict=True):
        _zero_point(point, (0, -32768) if is_unsigned else (0,))
    if shift.data is not None:
        _require(2 <= shift.data.min() <= shift.data.max() <= 62, "'shift' must be from 2 to 62")
    return x.shape


@_rule("CONCAT")
def _concat(node: Node) -> Shape:
    axis, first = _axis(node), node.inputs[0].shape
    shapes = [_shape(part, len(first)) for part in node.inputs]
    _require(len({with_size(shape, axis, 0) for shape in shapes}) == 1, "the shapes differ off the axis")
    return with_size(first, axis, sum(shape[axis] for shape in shapes))


@_rule("PAD")
def _pad(node: Node) -> Shape:
    x, fill = node.inputs
    _require(fill.shape == (1,), "'pad_const' must be a single value")
    padding = _list(node, "padding", 2 * len(x.shape), 0)
    return tuple(size + padding[2 * i] + padding[2 * i + 1] for i, size in enumerate(x.shape))


@_rule("RESHAPE")
def _reshape(node: Node) -> Shape:
    size, shape = node.inputs[0].size, node["shape"]
    if shape.count(-1) == 1 and math.prod(shape) < 0:
        shape = with_size(shape, shape.index(-1), size // -math.prod(shape))
    _require(math.prod(shape) == size, f"{size} elements do not fill the shape {list(node['shape'])}")
    return tuple(shape)


@_rule("REVERSE")
def _reverse(node: Node) -> Shape:
    _axis(node)
    return node.inputs[0].shape


@_rule("SLICE")
def _slice(node: Node) -> Shape:
    shape = node.inputs[0].shape
    left = [full - start for full, start in zip(shape, _list(node, "start", len(shape), 0), strict=True)]
    sizes = [
        rest if size == -1 else size for rest, size in zip(left, _list(node, "size", len(shape)), strict=True)
    ]
    _require(all(map(lambda size, rest: 0 < size <= rest, sizes, left)), "the slice leaves the tensor")
    return tuple(sizes)


@_rule("TILE")
def _tile(node: Node) -> Shape:
    shape = node.inputs[0].shape
    return tuple(
        size * count for size, count in zip(shape, _list(node, "multiples", len(shape), 1), strict=True)
    )


@_rule("TRANSPOSE")
def _transpose(node: Node) -> Shape:
    shape = node.inputs[0].shape
    _require(sorted(node["perms"]) == list(range(len(shape))), "'perms' is not a permutation of the axes")
    return tuple(shape[axis] for axis in node["perms"])


@_rule("GATHER", "SCATTER")
def _indexed(node: Node) -> Shape:
    batch, rows, channels = _shape(node.inputs[0], 3)
    index_batch, count = _shape(node.inputs[1], 2)
    _require(index_batch == batch, "the values and the indices differ in batch")
    if node.operator == "GATHER":
        return batch, count, channels
    _require(node.inputs[2].shape == (batch, count, channels), "the updates do not match the indices")
    return batch, rows, channels


@_rule("RESIZE")
def _resize(node: Node) -> Shape:
    batch, *sizes, channels = _shape(node.inputs[0], 4)
    scale, offset, border = _list(node, "scale", 4, 1), _list(node, "offset", 2), _list(node, "border", 2)
    resized = []
    for i, size in enumerate(sizes):
        up, down = scale[2 * i : 2 * i + 2]
        _require(up <= 2048 and down < 16 * up, "'scale' is out of range")
        _require(-up <= offset[i] < 16 * up, "'offset' is out of range")
        _require(-16 * up <= border[i] < up, "'border' is out of range")
        resized.append(_steps((size - 1) * up - offset[i] + border[i], down))
    _require(max(*sizes, *resized) < 16384, "heights and widths must be below 16384")
    return (batch, *resized, channels)
