"""Every operator of TOSA 1.0 with every combination of types that the specification gives it."""

import functools
from itertools import cycle, product

from tests.compiler import recipes as r
from tests.compiler.tracing import Tracer

INTEGERS, FLOATS, FP8 = ["i8", "i16", "i32"], ["f16", "bf16", "f32"], ["f8E4M3FN", "f8E5M2"]
_ARITHMETIC, _POOLED, _NUMBERS = ["i32", *FLOATS], ["i8", "i16", *FP8, *FLOATS], [*INTEGERS, *FP8, *FLOATS]
_SHAPES = [(3, 5), (2, 3, 7), (37,), (2, 1, 3, 2, 1, 3), (2, 3, 2, 4), (2, 2, 1, 3, 2)]
_IMAGE = (2, 5, 6, 3)

# For each operator, a function from a tracer to the operator's results.
BUILDERS = {}


@functools.cache
def operator_case(name, seed=0):
    t = Tracer([seed, *name.encode()], coarse=False)
    return t.case(*BUILDERS[name](t))


def _each(names, rows, recipe, shapes=_SHAPES, draw=None):
    """A row is the input's type, or a tuple of it and more arguments for the recipe."""

    def build(t, name):
        for row, shape in zip(rows, cycle(shapes)):
            element, *more = [row] if isinstance(row, str) else row
            x = t.input(shape, element, draw and functools.partial(draw, t, element))
            yield recipe(t, x, name, *more)

    BUILDERS.update({name: lambda t, name=name: build(t, name) for name in names.split()})


def _nameless(recipe):
    return lambda t, x, _, *more: recipe(t, x, *more)


def _positive(t, _, shape):
    return t.random.uniform(0.1, 4, shape)


def _finite_in_fp16(t, element, shape):
    return t.draw(shape, element.replace("i32", "i16"))


def _convolution(t, x, name, weights, accumulator):
    return r.convolution(
        t, x, name, 2 if name == "depthwise_conv2d" else 5, weights=weights, accumulator=accumulator
    )


def _rescale(t, x, _, element, options):
    return r.rescale(t, x, element, **options)


_PRODUCTS = [("i8", "i8", "i32"), ("i8", "i4", "i32"), ("i16", "i8", "i48"), ("f16", "f16", "f16")]
_PRODUCTS += [(x, x, "f16") for x in FP8] + [(x, x, "f32") for x in FLOATS]
_SUMS = [(x, accumulator) for x, weights, accumulator in _PRODUCTS if weights != "i4"]
_each("conv2d depthwise_conv2d transpose_conv2d", _PRODUCTS, _convolution, [_IMAGE])
_each("conv3d", _PRODUCTS, _convolution, [(1, 3, 4, 3, 2)])
_each("matmul", _SUMS, lambda t, x, _, result: r.matmul(t, x, 6, result), [(2, 5, 9)])
_each("avg_pool2d", [(x, accumulator.replace("i48", "i32")) for x, accumulator in _SUMS], r.pool, [_IMAGE])
_each("max_pool2d", _POOLED, r.pool, [_IMAGE])
_each(
    "resize",
    [*product(["i8", "i16", *FLOATS], ["NEAREST_NEIGHBOR", "BILINEAR"])],
    _nameless(r.resize),
    [_IMAGE],
)
BUILDERS["fft2d"] = lambda t: [
    part
    for shape, inverse in (((2, 4, 8), False), ((1, 2, 128), True))
    for part in t.op("fft2d", [t.input(shape, "f32"), t.input(shape, "f32")], inverse=inverse)
]
BUILDERS["rfft2d"] = lambda t: t.op("rfft2d", [t.input((2, 8, 4), "f32")], (2, 8, 3))

_each("erf sigmoid tanh ceil floor cos sin exp reciprocal", FLOATS, r.unary)
_each("log rsqrt", FLOATS, r.unary, draw=_positive)
_each("abs", _ARITHMETIC, r.unary)
_each("negate", INTEGERS + FLOATS, r.unary)
_each("bitwise_not", INTEGERS, r.unary)
_each("clz", ["i32"], r.unary)
_each("logical_not", ["i1"], r.unary)
_each("clamp", ["i8", "i16", *FLOATS], _nameless(r.clamp))
_each("table", ["i8", "i16"], _nameless(r.table))

_each("add sub maximum minimum", [*_ARITHMETIC, "i32"], r.binary, [*_SHAPES[:4], ()])
_each("equal greater greater_equal", _ARITHMETIC, r.binary)
_each("mul", INTEGERS + FLOATS, r.binary)
_each("pow", FLOATS, r.binary, draw=_positive)
_each("intdiv", ["i32"], r.binary)
_each("arithmetic_right_shift logical_left_shift logical_right_shift", INTEGERS, r.binary)
_each("bitwise_and bitwise_or bitwise_xor", INTEGERS, r.binary)
_each("logical_and logical_or logical_xor", ["i1"], r.binary)
_each("select", ["i1", *INTEGERS, *FLOATS], _nameless(r.select))

_each("argmax", _POOLED, r.reduce)
_each("reduce_all reduce_any", ["i1"], r.reduce, [(3, 2, 3)])
_each("reduce_max reduce_min", INTEGERS + FLOATS, r.reduce)
_each("reduce_product", FLOATS, r.reduce)
_each("reduce_sum", _ARITHMETIC, r.reduce)

for _view in r.concat, r.pad, r.reshape, r.reverse, r.slice_, r.tile, r.transpose:
    _each(_view.__name__.strip("_"), ["i1", *_NUMBERS], _nameless(_view), _SHAPES[:2] + _SHAPES[3:])
for _lookup in r.gather, r.scatter:
    _each(_lookup.__name__, _NUMBERS, _nameless(_lookup), [(2, 7, 3), (1, 5, 8)])

_CASTS = [*product(["i1"], INTEGERS), *product(INTEGERS, ["i1", *INTEGERS, *FLOATS])]
_CASTS += [*product(FLOATS, [*INTEGERS, *FP8, "f32"]), *product([*FP8, "f32"], FLOATS)]
_each("cast", [pair for pair in _CASTS if pair[0] != pair[1]], _nameless(r.cast), draw=_finite_in_fp16)

_RESCALES = [(*pair, {}) for pair in product([*INTEGERS, "i48"], INTEGERS)]
_RESCALES += [("i32", "i8", {"rounding": f"{mode}_ROUND"}) for mode in ("SINGLE", "DOUBLE")]
_RESCALES += [
    (*pair, {side: True})
    for pair in product(INTEGERS[:2], repeat=2)
    for side in ("input_unsigned", "output_unsigned")
]
_each("rescale", _RESCALES, _rescale)
