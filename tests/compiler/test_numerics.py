"""Rounding and accuracy over whole ranges, against NumPy and the specification's formulas."""

import ml_dtypes
import numpy as np
import pytest

from tests.compiler import shorthand as s
from tests.compiler.assembly import assemble
from tests.compiler.bounds import FUNCTIONS, function_bound, power_bound
from tests.compiler.signatures import FLOATS, FP8, INTEGERS
from tests.support.tosa import DTYPES, Graph
from vgfserve.compiler import Precision
from vgfserve.spirv.values import FLOAT, INT, Value

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, about overflows and NaN


def samples(element):
    """Every value of a narrow float type; of fp32, some from each binade and many from the usual range."""
    dtype, random = DTYPES[element], np.random.default_rng(0)
    if dtype.itemsize < 4:
        values = np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)
    else:
        anywhere = random.integers(0, 2**32, 30_000).astype(np.uint32).view(dtype)
        usual = [random.uniform(-limit, limit, 20_000) for limit in (1.5, 10, 90)]
        values = np.concatenate([anywhere, *usual, [0, -0.0, np.inf, -np.inf, np.nan]], dtype=dtype)
    return values if element in FP8 else values[~is_subnormal(values.astype(np.float64), element)]


def is_subnormal(x, element):
    return (x != 0) & (abs(x) < float(ml_dtypes.finfo(DTYPES[element]).smallest_normal))


def apply(device, name, *arrays, results=None, **options):
    """One elementwise operator, once for each type of result."""
    graph = Graph()
    inputs = [graph.input(array.shape, array.dtype) for array in arrays]
    outputs = [graph.op(name, inputs, (arrays[0].shape, element)) for element in results or [arrays[0].dtype]]
    return device.run(assemble(graph, *outputs), *arrays, **options)


def assert_within(got, exact, bound, element, operand):
    """The specification's tosa_reference_check_fp_bnd."""
    info, got = ml_dtypes.finfo(DTYPES[element]), got.astype(np.float64)
    good = (abs(got - exact) <= bound) | (got == exact)
    good |= (got == 0) & (abs(exact) - bound < float(info.smallest_normal))
    good = np.where(np.isinf(exact), got == exact, good)
    good |= (got == np.copysign(np.inf, exact)) & (abs(exact) + bound > float(info.max))
    good = np.where(np.isnan(exact), np.isnan(got), good)
    assert good.all(), (
        f"{(~good).sum()} wrong; {operand[~good][:3]} gives {got[~good][:3]}, not {exact[~good][:3]}"
    )


@pytest.mark.parametrize(
    ("element", "precision"), [*((each, Precision.DEFAULT) for each in FLOATS), ("f16", Precision.STRICT)]
)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_function_is_within_its_bound(device, name, element, precision):
    x = samples(element)
    real = x.astype(np.float64)

    (got,) = apply(device, name, x, precision=precision)

    assert_within(got, FUNCTIONS[name](real), function_bound(name, real, element), element, real)


@pytest.mark.parametrize("slip", [-2, 2])
def test_reciprocal_is_within_its_bound_where_division_is_as_poor_as_vulkan_allows(device, monkeypatch, slip):
    def divide_poorly(divisor, number):
        return ((divisor.like(number) / divisor).bitcast(INT) + slip).bitcast(FLOAT)

    monkeypatch.setattr(Value, "__rtruediv__", divide_poorly)
    near_powers_of_two = (np.arange(3, 250)[:, None] << 23) + np.arange(-3, 4)
    x = np.concatenate([samples("f32"), np.int32(near_powers_of_two).ravel().view(np.float32)])
    x = x[(abs(x) > 2.0**-125) & (abs(x) < 2.0**125)]
    real = x.astype(np.float64)

    (got,) = apply(device, "reciprocal", x)

    assert_within(got, 1 / real, 0.51 * function_bound("reciprocal", real, "f32"), "f32", real)


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_sine_is_far_better_than_required_for_position_encodings(device, name):
    x = np.random.default_rng(0).uniform(-10_000, 10_000, 50_000).astype(np.float32)

    (got,) = apply(device, name, x)

    np.testing.assert_allclose(got, FUNCTIONS[name](x.astype(np.float64)), rtol=0, atol=2**-21)


@pytest.mark.parametrize("element", FLOATS)
def test_power_is_within_its_bound(device, element):
    random = np.random.default_rng(0)
    x = np.exp2(random.uniform(-1, 1, 50_000) ** 3 * 13).astype(DTYPES[element])
    y = random.uniform(-9, 9, x.size).astype(x.dtype)
    base, exponent = x.astype(np.float64), y.astype(np.float64)

    (got,) = apply(device, "pow", x, y)

    assert_within(got, base**exponent, power_bound(base, exponent, element), element, base)


def test_power_of_zero_and_of_negative_bases(device):
    x, y = np.float32([0, 0, 7, -2, -2, -2]), np.float32([0.01, 3, 0, 2, 3, 0.5])

    np.testing.assert_allclose(apply(device, "pow", x, y)[0], [0, 0, 1, 4, -8, np.nan], rtol=1e-6)


@pytest.mark.parametrize("source", FLOATS + FP8)
def test_casts_between_floats_round_to_nearest_even(device, source):
    x = samples(source)
    if source == "f32":  # with ties for each narrower type
        x = np.concatenate([x, *((x.view(np.int32) & -1 << bits).view(x.dtype) for bits in (12, 15, 19, 20))])
    results = FLOATS if source in FP8 else ["f32", *FP8] if source != "f32" else [*FLOATS[:2], *FP8]

    for element, got in zip(results, apply(device, "cast", x, results=results), strict=True):
        got, expected = got.astype(np.float64), x.astype(np.float32).astype(got.dtype).astype(np.float64)
        flushed = (got == 0) & is_subnormal(expected, element) & (element not in FP8)
        np.testing.assert_array_equal(got[~flushed], expected[~flushed], element)
        assert (np.signbit(got) == np.signbit(expected))[~np.isnan(expected)].all()


@pytest.mark.parametrize("factor", [None, 0.1], ids=["input", "constant"])
def test_fp16_is_rounded_after_each_operator_of_a_fused_chain(device, factor):
    """Drivers drop pairs of conversions, or narrow the arithmetic between them and then contract it."""
    a = np.arange(1 << 16).astype(np.uint16).view(np.float16)
    b = np.full_like(a, factor) if factor else np.random.default_rng(0).permutation(a)
    c, graph = a * b, Graph()
    x, y, z = (graph.input(a.shape, "f16") for _ in range(3))
    product = graph.op("mul", [x, graph.constant(b) if factor else y, graph.constant([0], "i8")], x.type)
    residues = graph.op("sub", [z, product], x.type)
    restored = graph.op("sub", [graph.op("add", [x, y], x.type), x], x.type)
    widened = graph.op("cast", [graph.op("sub", [x, y], x.type)], (a.shape, "f32"))
    vgf = assemble(graph, residues, restored, widened)
    steps = np.float64([a, b, c, a + b, c - c, a + b - a, a - b])
    is_kept = ~is_subnormal(steps, "f16").any(0)

    got = device.run(vgf, a, b, c, precision=Precision.STRICT)

    np.testing.assert_array_equal(np.array(got)[:, is_kept], steps[-3:, is_kept])


@pytest.mark.parametrize("source", FLOATS)
def test_casts_to_integers_round_to_even_and_saturate(device, source):
    x = samples(source)
    x = np.concatenate([x[~np.isnan(x)], (np.arange(-300, 300) / 2).astype(x.dtype)])

    for got in apply(device, "cast", x, results=INTEGERS):
        limits = np.iinfo(got.dtype)
        np.testing.assert_array_equal(got, np.rint(x.astype(np.float64)).clip(limits.min, limits.max))


def test_int32_is_rounded_only_once_on_its_way_to_a_narrow_float(device):
    ties = (2 * np.arange(128, 256) + 1)[:, None] << np.arange(23)
    x = (ties[..., None] + [-1, 0, 1]).ravel()
    x = np.concatenate([x, -x, [2**31 - 1, -(2**31)]]).astype(np.int32)

    for got in apply(device, "cast", x, results=FLOATS):
        info, (fraction, exponent) = ml_dtypes.finfo(got.dtype), np.frexp(x.astype(np.float64))
        nearest = np.ldexp(np.rint(np.ldexp(fraction, info.nmant + 1)), exponent - info.nmant - 1)
        np.testing.assert_array_equal(got.astype(np.float64), nearest.astype(got.dtype).astype(np.float64))


@pytest.mark.parametrize("mode", ["SINGLE_ROUND", "DOUBLE_ROUND", "INEXACT_ROUND"])
@pytest.mark.parametrize("source", INTEGERS)
def test_rescale_is_exact_at_every_shift(device, source, mode):
    """Kernels choose their method by the range of the shifts, so each range is an operator of its own."""
    random, graph, limits = np.random.default_rng(0), Graph(), np.iinfo(DTYPES[source])
    point = -128 if source == "i8" else 0
    flags = {"scale32": True, "per_channel": True, "input_unsigned": False, "output_unsigned": False}
    arrays, outputs, expected = [], [], []
    for least, greatest in (2, 62), (10, 32), (19, 31), (11, 11), (32, 32), (32, 62), (33, 62):
        shifts = np.resize(np.arange(least, greatest + 1), 64)
        multipliers = random.choice([0, 1 << 30, 2**31 - 1, *random.integers(1 << 29, 1 << 31, 5)], 64)
        multipliers[: 64 * (greatest == 11)] = 1 << 30
        half = 1 << shifts - 1
        low, high = np.maximum(limits.min - point, -half), np.minimum(limits.max - point, half - 1)
        values = np.stack([low, high, *random.integers(low, high + 1, (30, 64))])
        arrays.append((values + point).astype(limits.dtype))
        operands = [graph.input(values.shape, source)]
        operands += map(graph.constant, (multipliers, shifts, [point], [0]), ("i32", "i8", source, "i32"))
        outputs.append(graph.op("rescale", operands, (values.shape, "i32"), rounding_mode=mode, **flags))
        nudge = np.where(values < 0, -(1 << 30), 1 << 30) * (shifts > 31) * (mode == "DOUBLE_ROUND")
        expected.append(values * multipliers + half + nudge >> shifts)

    np.testing.assert_array_equal(device.run(assemble(graph, *outputs), *arrays), expected)


def test_multiply_is_exact_at_every_shift(device):
    random, graph, shifts = np.random.default_rng(0), Graph(), np.arange(64)[:, None]
    bits = np.minimum((shifts + 30) // 2, 31)
    a, b = random.integers(-(1 << bits), 1 << bits, (2, 64, 50))
    inputs = [graph.input((50,), "i32"), graph.input((50,), "i32"), graph.input((1,), "i8")]
    vgf = assemble(graph, graph.op("mul", inputs, inputs[0].type))

    (got,) = device.run(vgf, np.int32(a), np.int32(b), np.int8(shifts))  # a request for each shift

    np.testing.assert_array_equal(got, a * b + (np.uint64(1) << np.uint64(shifts) >> 1).astype(int) >> shifts)


def test_division_truncates_and_survives_what_is_undefined(device):
    a, b = np.int32([7, -7, 7, -7, -(2**31), 1, -(2**31)]), np.int32([2, 2, -2, -1, 1, 0, -1])

    assert apply(device, "intdiv", a, b)[0].tolist() == [3, -3, -3, 7, -(2**31), 1, -(2**31)]


def test_a_product_is_rounded_before_it_is_added(device):
    """Quantising is MUL, ADD, CAST. A fused multiply-add would move values across a rounding boundary."""
    a, b = np.random.default_rng(0).uniform(1, 2, (2, 1000)).astype(np.float32)
    graph = Graph()
    x, y, z = (graph.input(a.shape, "f32") for _ in range(3))
    total = graph.op("add", [graph.op("mul", [x, y, graph.constant([0], "i8")], x.type), z], x.type)

    assert not device.run(assemble(graph, total), a, b, -(a * b))[0].any()


@pytest.mark.parametrize(
    ("dtype", "kernel", "stride"),
    [(np.float32, (3, 3), (2, 2)), (np.float16, (5, 2), (3, 4)), (np.float32, (4, 1), (2, 2))],
)
def test_a_transposed_convolution_keeps_nan_and_infinity_in_their_windows(device, dtype, kernel, stride):
    x, weights = s.integers((2, 4, 5, 3), dtype, 4), s.integers((2, *kernel, 3), dtype, 4) + dtype(0.5)
    x[0, 1, 2, 0], x[1, 2, 1, 1] = np.nan, np.inf
    expected = np.ones((2, 3 * stride[0] + kernel[0], 4 * stride[1] + kernel[1], 2), dtype)
    for row, column in np.ndindex(kernel):
        expected[:, row :: stride[0], column :: stride[1]][:, :4, :5] += x @ weights[:, row, column].T
    graph = Graph()
    bias, zero = graph.constant(dtype([1])), graph.constant(dtype([0]))
    operands = [graph.input(x.shape, dtype), graph.constant(weights), bias, zero, zero]
    y = graph.op(
        "transpose_conv2d", operands, (expected.shape, dtype), out_pad=[0] * 4, stride=stride, acc_type="f32"
    )

    np.testing.assert_array_equal(device.run(assemble(graph, y), x)[0], expected)


def test_nan_is_cast_to_the_least_integer_whether_or_not_it_is_a_constant(device):
    x, graph = np.float32([np.nan, np.inf]), Graph()
    sources = graph.input(x.shape, "f32"), graph.constant(x)
    outputs = [graph.op("cast", [source], (x.shape, element)) for source in sources for element in INTEGERS]

    for got in device.run(assemble(graph, *outputs), x):
        assert got.tolist() == [np.iinfo(got.dtype).min, np.iinfo(got.dtype).max]


@pytest.mark.parametrize("element", FLOATS)
def test_a_constant_factor_of_zero_keeps_nan_and_signs(device, element):
    x, graph = np.array([3, -3, np.inf, np.nan], DTYPES[element]), Graph()
    source, shift = graph.input(x.shape, element), graph.constant([0], "i8")
    factors = [source, graph.constant([0.0], element)], [graph.constant([-0.0], element), source]
    outputs = [graph.op("mul", [*pair, shift], source.type) for pair in factors]

    results = np.float32(device.run(assemble(graph, *outputs), x))

    np.testing.assert_array_equal(results, [[0, 0, np.nan, np.nan]] * 2)
    assert np.signbit(results[:, :2]).tolist() == [[False, True], [True, False]]
