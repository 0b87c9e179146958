"""int64 and uint8, against Python's integers."""

import itertools
import math
import operator
import random
from fractions import Fraction

import numpy as np
import pytest

from tests.compiler.device import MINIMAL
from tests.compiler.nodes import leaf, node, run
from vgfserve.compiler import build
from vgfserve.compiler.element_types import BF16, BOOLEAN, FP16, FP32, INT8, INT16, INT32, INT64, UINT8
from vgfserve.compiler.ir import constant

both_types = pytest.mark.parametrize("dtype", [INT64, UINT8], ids=repr)
NAN_MODE = {"nan_mode": 1}


def wrap(number, dtype):
    least = dtype.limits[0]
    return (number - least) % (1 << dtype.bits) + least


def samples(dtype):
    """Both sides of every edge between words, and numbers of every length."""
    chance = random.Random(0)
    edges = [(1 << bit) + step for bit in (0, 1, 7, 24, 31, 32, 53, 62, 63) for step in (-1, 0, 1)]
    numbers = edges + [chance.getrandbits(bits) | 1 << bits - 1 for bits in range(2, 64)]
    return sorted({wrap(sign * number, dtype) for number in numbers for sign in (1, -1)})


def quotient(a, b):
    return math.trunc(Fraction(a, b or 1))


def check(device, dtype, inputs, cases, **options):
    """`cases` maps each node to the numbers that it should hold, before they wrap."""
    for (y, expected), result in zip(cases.items(), run(device, inputs, list(cases), **options), strict=True):
        wrapped = [wrap(number, dtype) if y.dtype is dtype else number for number in expected]
        assert result.ravel().tolist() == wrapped, y


@both_types
def test_elementwise_operators(device, dtype):
    pairs = list(itertools.product(samples(dtype), repeat=2))
    first, second = zip(*pairs, strict=True)
    a, b = leaf(first, dtype), leaf(second, dtype)
    low, high = samples(dtype)[3], samples(dtype)[-4]
    meanings = {
        node("ADD", a, b): operator.add,
        node("SUB", a, b): operator.sub,
        node("MUL", a, b): operator.mul,
        node("INTDIV", a, b): quotient,
        node("MAXIMUM", a, b, **NAN_MODE): max,
        node("MINIMUM", a, b, **NAN_MODE): min,
        node("BITWISE_AND", a, b): operator.and_,
        node("BITWISE_OR", a, b): operator.or_,
        node("BITWISE_XOR", a, b): operator.xor,
        node("EQUAL", a, b, dtype=BOOLEAN): operator.eq,
        node("GREATER", a, b, dtype=BOOLEAN): operator.gt,
        node("SELECT", node("GREATER_EQUAL", a, b, dtype=BOOLEAN), b, a): min,
        node("GREATER", node("BITWISE_NOT", a), b, dtype=BOOLEAN): lambda a, b: wrap(~a, dtype) > b,
        node("ABS", a): lambda a, _: abs(a),
        node("CLAMP", a, min_val=low, max_val=high, **NAN_MODE): lambda a, _: min(max(a, low), high),
        node("ADD", a, build.scalar(high, dtype, 1)): lambda a, _: a + high,
    }

    cases = {y: itertools.starmap(meaning, pairs) for y, meaning in meanings.items()}
    check(device, dtype, {a: first, b: second}, cases)


def test_division_just_around_whole_quotients(device):
    chance = random.Random(1)
    pairs = []
    for bits, _ in itertools.product(range(1, 63), range(20)):
        divisor = chance.getrandbits(bits) | 1 << bits - 1
        multiple = chance.randrange((2**63 - 1) // divisor) * divisor
        pairs += [(multiple - 1, divisor), (multiple, divisor), (-multiple - 1, divisor)]
    first, second = zip(*pairs, strict=True)
    a, b = leaf(first, INT64), leaf(second, INT64)

    check(device, INT64, {a: first, b: second}, {node("INTDIV", a, b): itertools.starmap(quotient, pairs)})


@both_types
def test_shifts(device, dtype):
    pairs = list(itertools.product(samples(dtype), range(dtype.bits)))
    numbers, counts = zip(*pairs, strict=True)
    x, count = leaf(numbers, dtype), leaf(counts, dtype)
    meanings = {
        node("LOGICAL_LEFT_SHIFT", x, count): operator.lshift,
        node("LOGICAL_RIGHT_SHIFT", x, count): lambda x, n: x % (1 << dtype.bits) >> n,
        node("ARITHMETIC_RIGHT_SHIFT", x, count, round=0): operator.rshift,
        node("ARITHMETIC_RIGHT_SHIFT", x, count, round=1): lambda x, n: x + (1 << n >> 1) >> n,
    }

    cases = {y: itertools.starmap(meaning, pairs) for y, meaning in meanings.items()}
    check(device, dtype, {x: numbers, count: counts}, cases)


@both_types
@pytest.mark.parametrize("limits", [None, MINIMAL | {"is_cpu": False}], ids=["own", "teams"])
def test_reductions(device, dtype, limits):
    chance = random.Random(2)
    rows = [[chance.choice(samples(dtype)) | 1 for _ in range(50)] for _ in range(3)]
    x = leaf(rows, dtype)
    cases = {
        node("REDUCE_SUM", x, axis=1): map(sum, rows),
        node("REDUCE_PRODUCT", x, axis=1): map(math.prod, rows),
        node("REDUCE_MAX", x, axis=1, **NAN_MODE): map(max, rows),
        node("REDUCE_MIN", x, axis=0, **NAN_MODE): map(min, *rows),
        node("ARGMAX", x, dtype=INT32, axis=1, **NAN_MODE): [row.index(max(row)) for row in rows],
    }

    check(device, dtype, {x: rows}, cases, limits=limits)


@both_types
def test_views(device, dtype):
    array = np.array(samples(dtype)[-15:], dtype.numpy).reshape(1, 5, 3)
    x, fill, rows = leaf(array, dtype), dtype.limits[1] - 1, constant([[4, 0]], INT32)
    joined = build.concat([build.window(x, 1, -1, 6, fill), build.reverse(x, 2)], 1)
    scattered = array.copy()
    scattered[:, [4, 0]] = array[:, :2]
    expected = {
        build.transpose(joined, 0, 2, 1): np.hstack([[[[fill] * 3]], array, array[..., ::-1]]).mT,
        node("GATHER", x, rows, dtype=dtype): array[:, [4, 0]],
        node("SCATTER", x, rows, build.window(x, 1, 0, 2)): scattered,
    }

    check(device, dtype, {x: array}, {y: values.ravel().tolist() for y, values in expected.items()})


@both_types
def test_casts_between_integers_wrap(device, dtype):
    numbers, others = samples(dtype), (BOOLEAN, UINT8, INT8, INT16, INT32, INT64)
    x = leaf(numbers, dtype)
    there = [node("CAST", x, dtype=other) for other in others]
    back = [node("CAST", node("CAST", x, dtype=other), dtype=dtype) for other in others]

    results = run(device, {x: numbers}, there + back)

    for other, first, second in zip(others, results, results[len(others) :], strict=False):
        expected = [number != 0 if other is BOOLEAN else wrap(number, other) for number in numbers]
        assert first.tolist() == expected
        assert second.tolist() == [wrap(number, dtype) for number in expected]


@pytest.mark.parametrize("dtype", [FP32, BF16, FP16], ids=repr)
def test_int64_is_rounded_once_to_a_float(device, dtype):
    digits = dtype.float_info.nmant + 1
    ties = [(2 << digits) + odd << shift for odd in (2, 6) for shift in range(61 - digits)]
    numbers = samples(INT64) + [
        sign * (tie + step) for tie in ties for step in (-1, 0, 1) for sign in (1, -1)
    ]
    x = leaf(numbers, INT64)

    (result,) = run(device, {x: numbers}, [node("CAST", x, dtype=dtype)])

    units = [1 << max(0, abs(number).bit_length() - digits) for number in numbers]
    nearest = [float(round(Fraction(n, unit)) * unit) for n, unit in zip(numbers, units, strict=True)]
    largest = float(dtype.float_info.max)
    assert result.astype(float).tolist() == [n if abs(n) <= largest else n * math.inf for n in nearest]


@both_types
def test_a_cast_from_a_float_rounds_to_even_and_saturates(device, dtype):
    least, greatest = dtype.limits
    finite = np.float32([*samples(INT64), 0.5, 1.5, -0.5, -2.5, 254.5, 2.0**63 - 2.0**39, 1e30, -1e30])
    numbers = [*finite.tolist(), math.inf, -math.inf, math.nan]
    x = leaf(numbers, FP32)
    expected = [min(max(round(number), least), greatest) for number in finite.tolist()]

    check(device, dtype, {x: numbers}, {node("CAST", x, dtype=dtype): [*expected, greatest, least, least]})
