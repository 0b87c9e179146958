"""One TOSA operator each, applied to a traced tensor with random, valid attributes and other operands."""

import math

import numpy as np

from tests.compiler.bounds import is_float
from tests.support.tosa import DTYPES

_SUMS = {"i8": "i32", "i16": "i48", "f8E4M3FN": "f16", "f8E5M2": "f16"}


def _with(shape, axis, size):
    return (*shape[:axis], size, *shape[axis + 1 :])


def _axis(t, x):
    return t.between(0, len(x.shape) - 1)


def _nan_mode(t):
    return t.pick("PROPAGATE", "IGNORE")


def zero_point(t, element, probability=0.7):
    return t.constant([t.between(-128, 127) if element == "i8" and t.chance(probability) else 0], element)


def _weights(t, element, depth):
    """Draws weights that keep the scale of the data."""
    if not is_float(element):
        return lambda shape: t.draw(shape, element)
    scale = 2.0 ** -min(depth.bit_length() // 2, 5)
    if t.coarse:
        return lambda shape: t.random.integers(-1, 2, shape) * scale
    return lambda shape: t.draw(shape, element) * scale


def _accumulator(t, element, depth):
    if element in _SUMS:
        return _SUMS[element]
    return "f16" if element == "f16" and depth <= 16 and t.chance(0.5) else "f32"


def _slide(t, sizes, kernel, dilation, *, same=False):
    """Strides and padding that fit, and the sizes that result."""
    pad, strides, result = [], [], []
    for size, taps, step in zip(sizes, kernel, dilation, strict=True):
        extent = (taps - 1) * step + 1
        fits = [
            (stride, before, after)
            for stride in ([1] if same else t.pick([1], [1], [1, 2], [1, 2, 3]))
            for before in range(extent)
            for after in range(extent)
            if size + before + after >= extent and (size + before + after - extent) % stride == 0
        ]
        stride, before, after = (1, extent // 2, (extent - 1) // 2) if same else t.pick(*fits)
        pad += [before, after]
        strides.append(stride)
        result.append((size + before + after - extent) // stride + 1)
    return {"pad": pad, "stride": strides}, result


def convolution(t, x, name="conv2d", features=5, kernel=None, *, same=False, weights=None, accumulator=None):
    """For a depthwise convolution, `features` is the multiplier."""
    batch, *sizes, channels = x.shape
    kernel = kernel or [t.between(1, 3) for _ in sizes]
    if name == "transpose_conv2d":
        stride = [t.between(1, 3) for _ in sizes]
        pad = [t.between(-((taps - 1) // 2), 1) for taps in kernel for _ in range(2)]
        attributes = {"out_pad": pad, "stride": stride}
        sizes = [(sizes[i] - 1) * stride[i] + sum(pad[2 * i : 2 * i + 2]) + kernel[i] for i in range(2)]
    else:
        dilation = [t.pick(1, 1, 1, 2) for _ in sizes]
        attributes, sizes = _slide(t, sizes, kernel, dilation, same=same)
        attributes["dilation"] = dilation
    if name == "depthwise_conv2d":
        shape, depth, features = (*kernel, channels, features), math.prod(kernel), channels * features
    else:
        shape, depth = (features, *kernel, channels), math.prod(kernel) * channels
    weights = weights or (x.element if is_float(x.element) else "i8")
    draw, result = _weights(t, weights, depth), _SUMS.get(x.element, x.element)
    is_input = weights != "i4" and t.chance(0.1)
    operands = [
        x,
        t.input(shape, weights, draw) if is_input else t.constant(draw(shape), weights),
        t.constant(t.draw(t.pick(1, *[features] * 4), result if is_float(result) else "i16"), result),
        zero_point(t, x.element),
        zero_point(t, weights, 0.15),
    ]
    accumulator = accumulator or _accumulator(t, x.element, depth)
    return t.op(name, operands, (batch, *sizes, features), result, acc_type=accumulator, **attributes)


def matmul(t, a, b=5, element=None):
    """`b` is a tensor, or the number of columns of a new one."""
    groups, rows, depth = a.shape
    if isinstance(b, int):
        b = t.either((groups, depth, b), a.element, _weights(t, a.element, depth))
    operands = [a, b, zero_point(t, a.element, 0.5), zero_point(t, a.element, 0.5)]
    return t.op("matmul", operands, (groups, rows, b.shape[2]), element or _accumulator(t, a.element, depth))


def pool(t, x, name, accumulator=None):
    batch, *sizes, channels = x.shape
    if t.chance(0.2):
        kernel, attributes, sizes = sizes, {"pad": [0] * 4, "stride": [1, 1]}, [1, 1]
    else:
        kernel = [t.between(1, 4), t.between(2, 3)]
        attributes, sizes = _slide(t, sizes, kernel, [1, 1])
    shape = (batch, *sizes, channels)
    if name == "max_pool2d":
        return t.op(name, [x], shape, kernel=kernel, nan_mode=_nan_mode(t), **attributes)
    accumulator = accumulator or (
        _accumulator(t, x.element, math.prod(kernel)) if is_float(x.element) else "i32"
    )
    operands = [x, zero_point(t, x.element), zero_point(t, x.element)]
    return t.op(name, operands, shape, kernel=kernel, acc_type=accumulator, **attributes)


def resize(t, x, mode):
    scale, offsets, borders, sizes = [], [], [], []
    for size in x.shape[1:3]:
        up, down = t.pick((2, 1), (4, 2), (3, 2), (2, 3), (5, 3), (1, 1)) if size > 1 else (1, 1)
        offset = t.between(1 - up, 0)
        border = t.between(0, up - 1)
        border -= ((size - 1) * up - offset + border) % down
        scale += [up, down]
        offsets.append(offset)
        borders.append(border)
        sizes.append(((size - 1) * up - offset + border) // down + 1)
    element = _SUMS.get(x.element) if mode == "BILINEAR" else None
    return t.op("resize", [x, scale, offsets, borders], (x.shape[0], *sizes, x.shape[3]), element, mode=mode)


def rescale(t, x, element, rounding=None, *, input_unsigned=False, output_unsigned=False):
    """Scales the data to about fill the result's type; an int32 keeps room for sums."""
    scale32 = x.element != "i48" and (rounding is not None or t.chance(0.8))
    per_channel = bool(x.shape) and t.chance(0.5)
    count, bits = x.shape[-1] if per_channel else 1, 31 if scale32 else 15
    peak = int(abs(x.real).max()) + 256 if not input_unsigned else 1 << int(x.element[1:])
    shift = bits + peak.bit_length() - {"i8": 8, "i16": 16, "i32": t.between(16, 26)}[element]
    shift = max(shift, 2, peak.bit_length() + 1 if scale32 else 0)
    is_round = t.chance(0.2)  # a power of two makes ties, where the rounding modes differ
    multipliers = t.random.integers(1 << bits - 1, (1 << bits - 1) + 1 if is_round else 1 << bits, count)

    def point(element, is_unsigned):
        if is_unsigned and element == "i16":
            return t.constant([t.pick(0, -32768)], element)
        return zero_point(t, element)

    operands = [
        x,
        t.constant(multipliers, "i32" if scale32 else "i16"),
        t.constant(shift + t.random.integers(0, 3, count), "i8"),
        point(x.element, input_unsigned),
        point(element, output_unsigned),
    ]
    return t.op(
        "rescale",
        operands,
        element=element,
        scale32=scale32,
        per_channel=per_channel,
        rounding_mode=rounding or (t.pick("SINGLE_ROUND", "DOUBLE_ROUND") if scale32 else "SINGLE_ROUND"),
        input_unsigned=input_unsigned,
        output_unsigned=output_unsigned,
    )


def cast(t, x, element):
    return x if x.element == element else t.op("cast", [x], element=element)


def clamp(t, x):
    low, high = np.quantile(x.real, [0.1, 0.95], method="nearest").astype(DTYPES[x.element])
    return t.op("clamp", [x], min_val=low, max_val=high, nan_mode=_nan_mode(t))


def table(t, x):
    length, result = (256, "i8") if x.element == "i8" else (513, "i32")
    steps = t.draw(length, x.element) // (1 if x.element == "i8" else 2)  # slopes must fit int16
    return t.op("table", [x, t.constant(steps, x.element)], element=result)


def unary(t, x, name):
    points = [zero_point(t, x.element), zero_point(t, x.element)] if name == "negate" else []
    return t.op(name, [x, *points])


def scalar(t, like, number):
    return t.constant(np.full([1] * len(like.shape), number), like.element)


def binary(t, a, name, b=None):
    """Without `b`, the second operand is new, and may broadcast."""
    if b is None:
        draw = None
        if name.endswith("shift"):
            draw = lambda shape: t.random.integers(0, int(a.element[1:]) // 2, shape)  # noqa: E731
        elif name == "intdiv":
            draw = lambda shape: t.draw(shape, "i8") | 1  # noqa: E731
        b = t.either([t.pick(1, size, size) for size in a.shape], a.element, draw)
    operands, element, attributes = [a, b], None, {}
    if name == "mul":
        shift = t.pick(0, t.between(10, 20)) if a.element == "i32" else 0
        operands.append(t.constant([shift], "i8"))
        element = None if is_float(a.element) else "i32"
    elif name in ("maximum", "minimum"):
        attributes["nan_mode"] = _nan_mode(t)
    elif name == "arithmetic_right_shift":
        attributes["round"] = t.chance(0.5)
    elif name in ("equal", "greater", "greater_equal"):
        element = "i1"
    return t.op(name, operands, np.broadcast_shapes(a.shape, b.shape), element, **attributes)


def select(t, x, condition=None):
    condition = condition or t.input([t.pick(1, size) for size in x.shape], "i1")
    return t.op("select", [condition, x, t.either(x.shape, x.element)], x.shape, x.element)


def reduce(t, x, name, axis=None):
    axis = _axis(t, x) if axis is None else axis
    if name == "argmax":
        return t.op(name, [x], x.shape[:axis] + x.shape[axis + 1 :], "i32", axis=axis, nan_mode=_nan_mode(t))
    attributes = {"nan_mode": _nan_mode(t)} if name in ("reduce_max", "reduce_min") else {}
    return t.op(name, [x], _with(x.shape, axis, 1), axis=axis, **attributes)


def reshape(t, x, rank=None):
    """Deals the prime factors of the size out among the axes. The last axis usually stays."""
    rank = rank or t.between(1, 6)
    keeps_last = rank > 1 and x.shape and t.chance(0.7)
    shape = [1] * (rank - 1) + [x.shape[-1] if keeps_last else 1]
    rest, factor = x.size // shape[-1], 2
    while rest > 1:
        while rest % factor == 0:
            shape[t.between(0, rank - 1 - bool(keeps_last))] *= factor
            rest //= factor
        factor += 1
    if tuple(shape) == x.shape:
        return reshape(t, x)
    return t.op("reshape", [x, shape], shape)


def transpose(t, x, perms=None):
    perms = perms or t.random.permutation(len(x.shape)).tolist()
    perms = perms[::-1] if perms == sorted(perms) else perms
    return t.op("transpose", [x], [x.shape[axis] for axis in perms], perms=perms)


def reverse(t, x):
    return t.op("reverse", [x], axis=t.pick(*(i for i, size in enumerate(x.shape) if size > 1)))


def slice_(t, x):
    sizes = [t.pick(size, t.between((size + 1) // 2, size), (size + 1) // 2) for size in x.shape]
    sizes[np.argmax(sizes)] -= tuple(sizes) == x.shape
    starts = [
        t.pick(full - size, t.between(0, full - size)) for size, full in zip(sizes, x.shape, strict=True)
    ]
    return t.op("slice", [x, starts, sizes], sizes)


def pad(t, x):
    padding = [t.pick(0, 0, 0, 1, 2, 4) if size > 1 else 0 for size in x.shape for _ in range(2)]
    padding[-1] += not any(padding)
    shape = [size + sum(padding[2 * i : 2 * i + 2]) for i, size in enumerate(x.shape)]
    return t.op("pad", [x, padding, t.either((1,), x.element)], shape)


def tile(t, x):
    multiples = _with((1,) * len(x.shape), _axis(t, x), t.between(2, 3))
    return t.op("tile", [x, multiples], np.multiply(x.shape, multiples))


def concat(t, x, other=None):
    """`other`, if given, has the type of x."""
    axis = _axis(t, x)
    parts = [x, other or t.either(_with(x.shape, axis, t.between(1, x.shape[axis])), x.element)]
    parts = t.pick(parts, parts[::-1], [*parts, x])
    return t.op("concat", parts, _with(x.shape, axis, sum(part.shape[axis] for part in parts)), axis=axis)


def gather(t, x):
    batch, rows, channels = x.shape
    indices = t.either(
        (batch, t.between(1, rows + 2)), "i32", lambda shape: t.random.integers(0, rows, shape)
    )
    return t.op("gather", [x, indices], (*indices.shape, channels))


def scatter(t, x):
    batch, rows, channels = x.shape

    def distinct(shape):
        return t.random.random((*shape[:-1], rows)).argsort()[..., : shape[-1]]

    indices = t.either((batch, t.between(1, rows)), "i32", distinct)
    return t.op("scatter", [x, indices, t.either((*indices.shape, channels), x.element)])
