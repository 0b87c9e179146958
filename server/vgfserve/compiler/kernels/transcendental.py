"""fp32 functions from basic arithmetic. Vulkan's own are looser than TOSA allows, and differ by driver."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from vgfserve.compiler.kernels.elements import with_sign_of
from vgfserve.spirv.enums import Glsl
from vgfserve.spirv.values import FLOAT, INT, Value

_ERF_SATURATION = 4.0
_UNIT = 1 << 23  # the leading bit of a significand


def pieces(number: float, count: int) -> list[float]:
    """Floats that sum to `number`. All but the last are short, so their products with integers are exact."""
    parts = []
    for _ in range(count - 1):
        fraction, exponent = math.frexp(number)
        parts.append(math.ldexp(round(fraction * 2**10), exponent - 10))
        number -= parts[-1]
    return [*parts, number]


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The coefficients start with the constant term."""
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result.multiply_add(x, coefficient)
    return result


def _reduce(x: Value, period: float, piece_count: int) -> tuple[Value, Value]:
    """(n, r) with x = n * period + r, and r as small as possible."""
    count = (x * (1 / period)).glsl(Glsl.ROUND_EVEN)
    for piece in pieces(period, piece_count):
        x = count.multiply_add(-piece, x)
    return count.to_int(), x


def _power_of_two(exponent: Value) -> Value:
    return (exponent + 127 << 23).bitcast(FLOAT)


def reciprocal(x: Value) -> Value:
    """TOSA allows an error of 1 ulp, and Vulkan's division 2.5, so one step of Newton's method follows it."""
    estimate = 1 / x
    divisor, quotient = (value.bitcast(INT) & _UNIT - 1 | _UNIT for value in (x, estimate))
    # The significands' product is close to a large power of two, so its low word is the exact residual.
    # A float's would be exact only with a fused multiply-add, which Vulkan does not promise.
    corrected = quotient.to_float() - (divisor * quotient).to_float() / divisor.to_float()
    scale = (estimate.bitcast(INT) & -_UNIT).bitcast(FLOAT)
    is_normal = (abs(x) >= 2.0**-126) & (abs(estimate) >= 2.0**-126)
    return is_normal.select(corrected * (1 / _UNIT) * scale, estimate)


def exponential_parts(x: Value) -> tuple[Value, Value]:
    """(n, p) with exp(x) = 2**n * (1 + p)."""
    exponent, rest = _reduce(x, math.log(2), 2)
    series = polynomial(rest, [1 / math.factorial(power) for power in range(2, 8)])
    return exponent, (rest * rest).multiply_add(series, rest)


def exp(x: Value) -> Value:
    exponent, excess = exponential_parts(x.clamp(-104, 89))
    # Two factors reach infinity and the subnormals, which one exponent field cannot.
    half = exponent >> 1
    return x.is_nan().select(x, (excess + 1) * _power_of_two(half) * _power_of_two(exponent - half))


def log(x: Value) -> Value:
    is_tiny = x < 2.0**-100
    bits = is_tiny.select(x * 2.0**32, x).bitcast(INT)
    # x = 2**exponent * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
    exponent = bits - int(np.float32(math.sqrt(0.5)).view(np.int32)) >> 23
    f = (bits - (exponent << 23)).bitcast(FLOAT) - 1
    s = f / (f + 2)
    # log(1 + f) = 2 atanh(s), rearranged so that the division's error is scaled down.
    tail = s * s * polynomial(s * s, [2 / 3, 2 / 5, 2 / 7, 2 / 9])
    result = s.multiply_add(tail - f, f)
    scale = (exponent - is_tiny.select(32, 0)).to_float()
    for piece in reversed(pieces(math.log(2), 2)):
        result = scale.multiply_add(piece, result)
    result = (x < math.inf).select(result, x)
    return x.equals(0).select(-math.inf, (x < 0).select(math.nan, result))


def power(base: Value, exponent: Value) -> Value:
    """TOSA leaves negative bases open, but exporters use them with whole exponents, so they follow C."""
    magnitude = exp(exponent * log(abs(base)))
    half = exponent * 0.5
    is_whole, is_even = (value.glsl(Glsl.FLOOR).equals(value) for value in (exponent, half))
    of_negative = is_whole.select(is_even.select(magnitude, -magnitude), math.nan)
    return exponent.equals(0).select(1.0, (base < 0).select(of_negative, magnitude))


def sigmoid(x: Value) -> Value:
    # exp(-|x|) cannot overflow, so the result keeps its precision far into the lower tail.
    small = exp(-abs(x))
    return (x < 0).select(small, 1.0) / (small + 1)


def tanh(x: Value) -> Value:
    exponent, excess = exponential_parts(abs(x).minimum(10) * 2)
    scale = _power_of_two(exponent)
    growth = excess.multiply_add(scale, scale - 1)  # exp(2|x|) - 1, without cancellation
    return x.is_nan().select(x, with_sign_of((abs(x) < 10).select(growth / (growth + 2), 1.0).minimum(1), x))


def fit(function: Callable[[float], float], degree: int, low: float, high: float) -> list[float]:
    series = Chebyshev.interpolate(np.vectorize(function), degree, [low, high])
    return [float(coefficient) for coefficient in series.convert(kind=Polynomial).coef]


@functools.cache
def _erf_polynomials() -> tuple[list[float], list[float]]:
    near = fit(lambda square: math.erf(math.sqrt(square)) / math.sqrt(square) - 1, 6, 0, 1)
    far = fit(lambda excess: math.log2(math.erfc(1 + excess)), 8, 0, _ERF_SATURATION - 1)
    return near, far


def erf(x: Value) -> Value:
    near, far = _erf_polynomials()
    size = abs(x).minimum(_ERF_SATURATION)
    small = size.multiply_add(polynomial(size * size, near), size)
    # The device's exp2 is good enough here, as its result is small beside 1.
    large = 1 - polynomial(size - 1, far).glsl(Glsl.EXP_2)
    return x.is_nan().select(x, with_sign_of((size < 1).select(small, large), x))


def _sine(x: Value, quarter_turns: int) -> Value:
    quadrant, rest = _reduce(x, math.pi / 2, 4)
    # Huge arguments lose their phase, as TOSA allows, but the result stays in [-1, 1].
    rest = rest.clamp(-1, 1)
    return sine_in_quadrant(x, quadrant + quarter_turns, rest)


def sine_in_quadrant(x: Value, quadrant: Value, rest: Value) -> Value:
    """sin(quadrant * pi / 2 + rest), or NaN unless x is finite."""
    square = rest * rest
    odd = polynomial(square, [(-1) ** i / math.factorial(2 * i + 1) for i in range(1, 5)])
    cosine = polynomial(square, [(-1) ** i / math.factorial(2 * i) for i in range(6)])
    result = (quadrant & 1).equals(0).select((rest * square).multiply_add(odd, rest), cosine)
    return (abs(x) < math.inf).select((quadrant & 2).equals(0).select(result, -result), math.nan)


def sin(x: Value) -> Value:
    return x.equals(0).select(x, _sine(x, 0))


def cos(x: Value) -> Value:
    return _sine(x, 1)
