"""Seeded random graphs: the layers that exporters emit, mixed with single operators."""

import contextlib
import functools
import math
import os

from tests.compiler import recipes as r
from tests.compiler.bounds import is_float
from tests.compiler.tracing import Tracer
from tests.support.tosa import UnpredictableError
from vgfserve.compiler import Precision

# VGF_TEST_SEEDS is how many graphs to try, or a range such as 100:400.
SEEDS = range(*map(int, os.environ.get("VGF_TEST_SEEDS", "10").split(":")))

_ALIGNED, _ODD = (8, 16, 32, 48, 64), (1, 2, 3, 5, 7, 12, 17, 20, 33)
_LARGE_ALIGNED, _LARGE_ODD = (16, 32, 64, 64, 96, 128, 256), (3, 10, 24, 40, 65, 72, 100, 129)


@functools.lru_cache(maxsize=32)
def random_case(seed, *, large=None, precision=Precision.STRICT):
    """With `large`, the contractions span several of a GPU's tiles. By default, one graph in five is."""
    return _Grower(seed, seed % 5 == 1 if large is None else large, precision).grow()


def softmax(t, x, axis):
    powers = r.unary(t, r.binary(t, x, "sub", r.reduce(t, x, "reduce_max", axis)), "exp")
    return r.binary(t, powers, "mul", r.unary(t, r.reduce(t, powers, "reduce_sum", axis), "reciprocal"))


def layer_norm(t, x, axis):
    def mean(y):
        return r.binary(t, r.reduce(t, y, "reduce_sum", axis), "mul", r.scalar(t, x, 1 / x.shape[axis]))

    centred = r.binary(t, x, "sub", mean(x))
    variance = r.binary(t, mean(r.binary(t, centred, "mul", centred)), "add", r.scalar(t, x, 0.01))
    normal = r.binary(t, centred, "mul", r.unary(t, variance, "rsqrt"))
    shape = [size if i == axis else 1 for i, size in enumerate(x.shape)]
    gain, bias = (t.constant(t.draw(shape, x.element), x.element) for _ in range(2))
    return r.binary(t, r.binary(t, normal, "mul", gain), "add", bias)


class _Grower:
    def __init__(self, seed, large, precision):
        self.t = Tracer(seed, coarse=seed % 4 != 3, precision=precision)
        self.large = large
        self.most_elements = 40_000 if large else 6_000
        self.tensors = []

    def grow(self):
        t = self.t
        element = t.pick(*["i8"] * 5, *["f16"] * 4, "f32", *([] if self.large else ["f32", "bf16", "i16"]))
        channels = self.width()
        side = min(math.isqrt(self.most_elements // 2 // channels), 32 if self.large else 12)
        shape = (t.pick(1, 1, 2), t.between(side // 2, side), t.between(side // 2, side), channels)
        self.tensors.append(t.input(shape, element))
        layers = [self.convolution] * 3 + [self.matmul] * 2 + [self.depthwise]
        others = [self.window, self.reduction, self.normalise, self.lookup, self.convert]
        others += [self.view, self.elementwise] * 3
        ends, wanted = [], t.between(3, 5 if self.large else 7)
        while len(self.tensors) <= wanted:
            x = self.tensors[-1] if t.chance(0.8) else t.pick(*self.tensors)
            move = t.pick(*(layers if t.chance(0.6 if self.large else 0.3) else others))
            # A step that is dropped stays in the graph, as dead code.
            with contextlib.suppress(UnpredictableError):
                y = move(x)
                if y not in (None, x) and y.shape and 1 < y.size <= self.most_elements and y.is_telling:
                    self.tensors.append(y)
                    ends = [*(end for end in ends if end is not x), y]
        also = [x for x in self.tensors[1:] if x not in ends and t.chance(0.1)]
        return t.case(*ends, *also)

    def width(self):
        return self.t.pick(*self.t.pick(*((_LARGE_ALIGNED, _LARGE_ODD) if self.large else (_ALIGNED, _ODD))))

    def twin(self, x):
        """An earlier tensor of the same type, if there is one."""
        twins = [y for y in self.tensors if y is not x and y.value.type == x.value.type]
        return self.t.pick(*twins) if twins else None

    def operand(self, x, rank):
        """x, as something that a convolution or a pool takes."""
        if x.element in ("i1", "i32"):
            x = r.cast(self.t, x, "i8") if x.element == "i1" else r.rescale(self.t, x, "i8")
        return x if len(x.shape) == rank else r.reshape(self.t, x, rank)

    def convolution(self, x):
        t = self.t
        name = t.pick(*["conv2d"] * 8, "conv3d", "transpose_conv2d")
        x = self.operand(x, 5 if name == "conv3d" else 4)
        is_block = name == "conv2d" and t.chance(0.4)
        features = x.shape[-1] if is_block else self.width()
        kernel = t.pick([1, 1], [3, 3], [3, 3], None) if name == "conv2d" else None
        if x.size // x.shape[-1] * features > self.most_elements or x.shape[-1] * features > 20_000:
            return None
        return self.epilogue(r.convolution(t, x, name, features, kernel, same=is_block), x)

    def depthwise(self, x):
        t, x = self.t, self.operand(x, 4)
        kernel = t.pick([3, 3], [3, 3], [5, 5], None)
        y = r.convolution(t, x, "depthwise_conv2d", t.pick(1, 1, 1, 2, 3), kernel, same=t.chance(0.4))
        return self.epilogue(y, x)

    def matmul(self, x):
        t, x = self.t, self.operand(x, 3)
        groups, rows, depth = x.shape
        columns = t.pick(rows, depth, self.width(), self.width())
        if groups * columns * max(rows, depth) > self.most_elements:
            return None
        return self.epilogue(r.matmul(t, x, r.transpose(t, x, [0, 2, 1]) if columns == rows else columns), x)

    def epilogue(self, y, x):
        """Narrows sums to the type of x, and perhaps adds x and activates."""
        t = self.t
        if y.element != "i48" and t.chance(0.1):
            return y
        y = r.cast(t, y, x.element) if is_float(x.element) else r.rescale(t, y, x.element)
        if y.shape == x.shape and is_float(x.element):
            y = r.binary(t, y, "add", x)
        elif y.shape == x.shape:
            y = r.rescale(t, r.binary(t, r.rescale(t, y, "i32"), "add", r.rescale(t, x, "i32")), x.element)
        if t.chance(0.4):
            return r.clamp(t, y)
        if t.chance(0.2) and is_float(y.element):
            return r.binary(t, y, "mul", r.unary(t, y, t.pick("erf", "sigmoid")))
        return r.table(t, y) if y.element == "i8" and t.chance(0.2) else y

    def window(self, x):
        t, x = self.t, self.operand(x, 4)
        if t.chance(0.7):
            return r.pool(t, x, t.pick("max_pool2d", "avg_pool2d"))
        y = r.resize(t, x, t.pick("NEAREST_NEIGHBOR", "BILINEAR"))
        return y if y.element == x.element else r.rescale(t, y, x.element)

    def view(self, x):
        move = self.t.pick(r.reshape, r.transpose, r.transpose, r.reverse, r.slice_, r.pad, r.tile, r.concat)
        return r.concat(self.t, x, self.twin(x)) if move is r.concat else move(self.t, x)

    def lookup(self, x):
        return self.t.pick(r.gather, r.scatter)(self.t, self.operand(x, 3))

    def reduction(self, x):
        t = self.t
        names = ["reduce_max", "reduce_min"] + ["argmax"] * (x.element != "i32")
        names += ["reduce_sum"] * 2 * (x.element not in ("i8", "i16"))
        y = r.reduce(t, x, t.pick(*(["reduce_all", "reduce_any"] if x.element == "i1" else names)))
        can_subtract = len(y.shape) == len(x.shape) and x.element not in ("i1", "i8", "i16")
        return r.binary(t, x, "sub", y) if can_subtract and t.chance(0.5) else y

    def normalise(self, x):
        t, last = self.t, len(x.shape) - 1
        if not is_float(x.element):
            return None
        y = t.pick(softmax, layer_norm)(
            t, r.cast(t, x, t.pick("f32", x.element)), t.pick(last, t.between(0, last))
        )
        return r.cast(t, y, x.element)

    def convert(self, x):
        t = self.t
        if x.element == "i1":
            return r.cast(t, x, t.pick("i8", "i32"))
        if is_float(x.element):
            return r.cast(t, x, t.pick("i8", "i32", "f32" if x.element != "f32" else "f16"))
        if t.chance(0.5):
            return r.rescale(t, x, t.pick("i8", "i16", "i32"))
        return r.cast(t, x, t.pick("i8", "i32", "f32", "f16" if x.element == "i8" else "f32"))

    def elementwise(self, x):
        t = self.t
        if x.element == "i1":
            return r.binary(t, x, t.pick("logical_and", "logical_or", "logical_xor"), self.twin(x))
        if not is_float(x.element) and t.chance(0.3):
            return r.binary(t, x, t.pick("bitwise_xor", "arithmetic_right_shift", "logical_left_shift"))
        if x.element in ("i8", "i16"):
            return t.pick(r.table, r.clamp, r.select, lambda t, x: r.unary(t, x, "negate"))(t, x)
        if t.chance(0.2):
            condition = r.binary(t, x, t.pick("greater", "greater_equal", "equal"), self.twin(x))
            return condition if t.chance(0.3) else r.select(t, x, condition)
        if t.chance(0.3):
            functions = ["floor", "ceil", "exp", "tanh", "sigmoid"] if is_float(x.element) else ["clz"]
            return r.unary(t, x, t.pick("abs", "negate", *functions))
        return r.binary(t, x, t.pick("add", "sub", "mul", "maximum", "minimum"), self.twin(x))
