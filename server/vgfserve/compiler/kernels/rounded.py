"""fp32 division, square root and remainder with IEEE 754's results, which Vulkan does not promise.

Each estimates a whole number with the device's float arithmetic. The residual is then small, so the low word
of an integer product gives it exactly, without a fused multiply-add.
"""

import math
from typing import NamedTuple

from vgfserve.compiler.kernels.elements import with_sign_of
from vgfserve.spirv.enums import Glsl
from vgfserve.spirv.values import FLOAT, INT, Value

_UNIT = 1 << 23  # the leading bit of a significand


class Parts(NamedTuple):
    """Of a finite float other than zero, whose size is significand * 2**(exponent - 23)."""

    significand: Value
    exponent: Value

    @classmethod
    def of(cls, x: Value) -> "Parts":
        is_tiny = abs(x) < 2.0**-126
        bits = is_tiny.select(x * 2.0**32, x).bitcast(INT)
        return cls(bits & _UNIT - 1 | _UNIT, bits.field(23, 8, signed=False) - is_tiny.select(159, 127))


def scaled(x: Value, exponent: Value) -> Value:
    """x * 2**exponent. Two factors reach infinity and the subnormals, which one exponent field cannot."""
    exponent = exponent.clamp(-252, 254)
    half = exponent >> 1
    return x * (half + 127 << 23).bitcast(FLOAT) * (exponent - half + 127 << 23).bitcast(FLOAT)


def _nearest(x: Value) -> Value:
    return x.glsl(Glsl.ROUND_EVEN).to_int()


def divide(a: Value, b: Value) -> Value:
    (top, top_exponent), (bottom, bottom_exponent) = Parts.of(a), Parts.of(b)
    shift = (top < bottom).select(24, 23)
    inverse = 1 / bottom.to_float()
    quotient = _nearest(top.to_float() * (1 << shift).to_float() * inverse)
    quotient += _nearest(((top << shift) - quotient * bottom).to_float() * inverse)
    excess = ((top << shift) - quotient * bottom) * 2
    quotient += (excess > bottom).select(1, (excess < -bottom).select(-1, 0))
    size = scaled(quotient.to_float(), top_exponent - bottom_exponent - shift)
    vanishes = a.equals(0) | abs(b).equals(math.inf)
    overflows = b.equals(0) | abs(a).equals(math.inf)
    size = vanishes.select(0.0, overflows.select(math.inf, size))
    signed = with_sign_of(size, (a.bitcast(INT) ^ b.bitcast(INT)).bitcast(FLOAT))
    return (a.is_nan() | b.is_nan() | vanishes & overflows).select(math.nan, signed)


def square_root(x: Value) -> Value:
    significand, exponent = Parts.of(x)
    shift = (exponent & 1) + 23
    square = significand.to_float() * (1 << shift).to_float()
    inverse = square.glsl(Glsl.INVERSE_SQRT)
    root = _nearest(square * inverse)
    root += _nearest(((significand << shift) - root * root).to_float() * inverse * 0.5)
    excess = (significand << shift) - root * root
    root += (excess > root).select(1, (excess <= -root).select(-1, 0))
    result = root.to_float() * ((exponent >> 1) + (127 - 23) << 23).bitcast(FLOAT)
    return (x < 0).select(math.nan, ((x > 0) & (x < math.inf)).select(result, x))


def remainder(a: Value, b: Value) -> Value:
    """C's fmod, which is exact and has the sign of `a`."""
    (top, top_exponent), (modulus, exponent) = Parts.of(a), Parts.of(b)
    inverse = 1 / modulus.to_float()

    def times(x: Value, y: Value) -> Value:
        """The product modulo b's significand, as a residue of at most about half its size."""
        rest = x * y - _nearest(x.to_float() * y.to_float() * inverse) * modulus
        return rest - _nearest(rest.to_float() * inverse) * modulus

    gap = (top_exponent - exponent).maximum(0)
    power = 1 << (gap >> 4)
    for bit in 3, 2, 1, 0:  # squaring makes it 2**gap
        power = times(power, power << (gap >> bit & 1))
    rest = times(power, top)
    size = scaled((rest < 0).select(rest + modulus, rest).to_float(), exponent - 23)
    is_defined = (abs(a) < math.inf) & (abs(b) > 0)
    return is_defined.select((abs(a) < abs(b)).select(a, with_sign_of(size, a)), math.nan)
