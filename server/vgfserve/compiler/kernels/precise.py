"""fp32 functions of C's library that TOSA lacks, or defines more loosely than PyTorch computes them."""

import functools
import math

from vgfserve.compiler.kernels import rounded
from vgfserve.compiler.kernels.elements import with_sign_of
from vgfserve.compiler.kernels.transcendental import (
    exp,
    exponential_parts,
    fit,
    log,
    pieces,
    polynomial,
    sine_in_quadrant,
)
from vgfserve.compiler.kernels.wide import Wide
from vgfserve.spirv.enums import Glsl
from vgfserve.spirv.values import FLOAT, INT, Value

_TURNS_PER_RADIAN = 0x28BE60DB_9391054A_7F09D5F4_7D4D3770_36D8A566_4F10E410_7F9458EA  # 2**224 / (2 pi)


def _head(x: Value) -> Value:
    """The leading 12 bits. The product of two such floats is exact."""
    return (x.bitcast(INT) & -(1 << 12)).bitcast(FLOAT)


def _times(head: Value, tail: Value, factor: float) -> tuple[Value, Value]:
    """(head + tail) * factor, as an exact product and a small correction."""
    high, low = pieces(factor, 2)
    return head * high, head * low + tail * factor


def _log2_parts(x: Value) -> tuple[Value, Value]:
    """A head and a tail, whose sum has about 30 correct bits. `x` is positive and finite."""
    significand, exponent = rounded.Parts.of(x)
    is_high = significand > round(math.sqrt(2) * 2**23)
    whole = (exponent + is_high.select(1, 0)).to_float()
    f = significand.to_float() * is_high.select(2.0**-24, 2.0**-23) - 1
    # log(1 + f) = 2 atanh(s), where s = f / (f + 2).
    inverse, divisor = 1 / (f + 2), _head(f + 2)
    s_head = _head(f * inverse)
    s_tail = (f - s_head * divisor - s_head * (f - (divisor - 2))) * inverse
    s = s_head + s_tail
    series = s * (s * s) * polynomial(s * s, [1 / 3, 1 / 5, 1 / 7, 1 / 9, 1 / 11])
    high, low = _times(s_head, s_tail + series, 2 / math.log(2))
    head = _head(whole + high + low)
    return head, whole - head + high + low


def _logarithm(x: Value, result: Value) -> Value:
    return x.equals(0).select(-math.inf, (x < 0).select(math.nan, (x < math.inf).select(result, x)))


def log2(x: Value) -> Value:
    head, tail = _log2_parts(x)
    return _logarithm(x, head + tail)


def log10(x: Value) -> Value:
    high, low = _times(*_log2_parts(x), math.log10(2))
    return _logarithm(x, high + low)


def log1p(x: Value) -> Value:
    total = x + 1
    lost = ((total > 0) & (total < 2.0**30)).select((x - (total - 1)) / total, 0.0)
    return total.equals(1).select(x, log(total) + lost)


def expm1(x: Value) -> Value:
    exponent, excess = exponential_parts(x.clamp(-20, 20))
    scale = (exponent + 127 << 23).bitcast(FLOAT)
    return x.equals(0).select(x, (x < 20).select(excess.multiply_add(scale, scale - 1), exp(x)))


def _exp2(high: Value, low: Value) -> Value:
    """2**(high + low), so close before its last rounding that a result that fp32 can hold is exact."""
    total = high + low
    whole = total.clamp(-160, 160).glsl(Glsl.ROUND_EVEN)
    head = _head(high - whole + low)
    large, small = _times(head, high - whole - head + low, math.log(2))
    z, leading = large + small, large + 1
    series = z * z * polynomial(z, [1 / math.factorial(power) for power in range(2, 9)])
    result = rounded.scaled(leading + (1 - leading + large + small + series), whole.to_int())
    return (abs(total) < 160).select(result, (total > 0).select(math.inf, 0.0))


def power(base: Value, exponent: Value) -> Value:
    size, bounded = abs(base), exponent.clamp(-(2.0**60), 2.0**60)
    (head, tail), leading = _log2_parts(size), _head(bounded)
    result = _exp2(leading * head, (bounded - leading) * head + bounded * tail)
    is_regular = (size > 0) & (size < math.inf)
    result = is_regular.select(result, (size.equals(0) ^ (exponent < 0)).select(0.0, math.inf))
    is_whole, is_even = (value.glsl(Glsl.FLOOR).equals(value) for value in (bounded, bounded * 0.5))
    result = (is_whole & ~is_even).select(with_sign_of(result, base), result)
    is_undefined = base.is_nan() | exponent.is_nan() | is_regular & (base < 0) & ~is_whole
    return (exponent.equals(0) | base.equals(1)).select(1.0, is_undefined.select(math.nan, result))


@functools.cache
def _arctangent_polynomial() -> list[float]:
    return fit(lambda square: (math.atan(math.sqrt(square)) / math.sqrt(square) - 1) / square, 9, 0, 1)


def atan2(y: Value, x: Value) -> Value:
    is_steep = abs(y) > abs(x)
    near, far = is_steep.select(abs(x), abs(y)), is_steep.select(abs(y), abs(x))
    slope = near.equals(0).select(0.0, near.equals(far).select(1.0, rounded.divide(near, far)))
    square = slope * slope
    angle = (slope * square).multiply_add(polynomial(square, _arctangent_polynomial()), slope)
    angle = is_steep.select(math.pi / 2 - angle, angle)
    angle = (x.bitcast(INT) < 0).select(math.pi - angle, angle)
    return (x.is_nan() | y.is_nan()).select(math.nan, with_sign_of(angle, y))


def _quadrant(x: Value) -> tuple[Value, Value]:
    """(n, r) with x = n * pi / 2 + r, modulo whole turns, however large x is."""
    significand, exponent = rounded.Parts.of(x)
    # Earlier bits of the constant make only whole turns, and those after the next 96 make too little.
    first = exponent.maximum(-1) + (32 - 23)
    table = [_TURNS_PER_RADIAN >> 32 * i for i in reversed(range(8))]
    words = [first.like(word) for word in table[:4]]
    for skipped in range(1, 5):
        words = [(first >= 32 * skipped).select(table[skipped + i], word) for i, word in enumerate(words)]
    high, middle, low = ((Wide(words[i + 1], words[i]) << (first & 31)).high for i in range(3))
    factor = Wide.of(significand)
    turns = Wide(middle, high) * factor + Wide.of((Wide(low, low.like(0)) * factor).high)
    quadrant = turns.high + (1 << 29) >> 30
    rest = (turns << first.like(2)).to_float(31) * (math.pi / 2 * 2.0**-64)
    is_small = abs(x) < 0.75
    return (
        is_small.select(0, (x < 0).select(-quadrant, quadrant)),
        is_small.select(x, (x < 0).select(-rest, rest)),
    )


def sine(x: Value) -> Value:
    return x.equals(0).select(x, sine_in_quadrant(x, *_quadrant(x)))


def cosine(x: Value) -> Value:
    quadrant, rest = _quadrant(x)
    return sine_in_quadrant(x, quadrant + 1, rest)
