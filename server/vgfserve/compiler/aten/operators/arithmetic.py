"""Sums, products, quotients, powers, extremes, signs and rounding."""

import functools

from vgfserve.compiler.aten.promotion import working
from vgfserve.compiler.aten.registry import Call, lowering
from vgfserve.compiler.aten.tensor import Operand, Scalar, Tensor, elementwise, full, maximum, minimum, where
from vgfserve.compiler.errors import InvalidGraphError
from vgfserve.compiler.operators.attributes import IGNORE_NAN

_ROUNDINGS = {
    "aten::ceil.out": "CEIL",
    "aten::floor.out": "FLOOR",
    "aten::round.out": "ROUND",
    "aten::trunc.out": "TRUNC",
}


def _times(x: Tensor, alpha: Scalar) -> Tensor:
    return x if alpha == 1 else x * alpha


@lowering("aten::add.out", "aten::add.Scalar_out")
def _add(call: Call, x: Tensor, other: Operand, alpha: Scalar) -> Tensor:
    a, b = working(call.result.dtype, x, other)
    return a + _times(b, alpha)


@lowering("aten::sub.out", "aten::sub.Scalar_out")
def _subtract(call: Call, x: Tensor, other: Operand, alpha: Scalar) -> Tensor:
    a, b = working(call.result.dtype, x, other)
    return a - _times(b, alpha)


@lowering("aten::rsub.Scalar_out", "aten::rsub.Tensor_out")
def _subtract_from(call: Call, x: Tensor, other: Operand, alpha: Scalar) -> Tensor:
    a, b = working(call.result.dtype, x, other)
    return b - _times(a, alpha)


@lowering("aten::mul.out", "aten::mul.Scalar_out")
def _multiply(call: Call, x: Tensor, other: Operand) -> Tensor:
    a, b = working(call.result.dtype, x, other)
    return a * b


@lowering("aten::div.out", "aten::div.Scalar_out")
def _divide(call: Call, x: Tensor, other: Operand) -> Tensor:
    a, b = working(call.result.dtype, x, other)
    return a / b


@lowering("aten::reciprocal.out")
def _reciprocal(call: Call, x: Tensor) -> Tensor:
    return 1 / working(call.result.dtype, x)[0]


def _long_division(call: Call, x: Operand, other: Operand) -> tuple[Tensor, Tensor, Tensor]:
    """The dividend, the divisor, and C's remainder, which has the dividend's sign."""
    a, b = working(call.result.dtype, x, other)
    if a.dtype.is_float:
        return a, b, elementwise("FMOD", a, b)
    if b.rank or not b.node.uniform_value:  # a number that is not zero needs no check
        call.check(b.equals(0), "integer division by zero")
    return a, b, a - elementwise("INTDIV", a, b) * b


def _is_beyond_floor(rest: Tensor, divisor: Tensor) -> Tensor:
    """Whether the quotient that left this remainder is one above the exact quotient's floor."""
    return where(divisor < 0, rest > 0, rest < 0)


@lowering("aten::fmod.Tensor_out", "aten::fmod.Scalar_out")
def _fmod(call: Call, x: Tensor, other: Operand) -> Tensor:
    return _long_division(call, x, other)[2]


@lowering("aten::remainder.Tensor_out", "aten::remainder.Scalar_out", "aten::remainder.Scalar_Tensor_out")
def _remainder(call: Call, x: Operand, other: Operand) -> Tensor:
    _, b, rest = _long_division(call, x, other)
    return where(_is_beyond_floor(rest, b), rest + b, rest)


@lowering("aten::floor_divide.out", "aten::floor_divide.Scalar_out")
def _floor_divide(call: Call, x: Tensor, other: Operand) -> Tensor:
    a, b, rest = _long_division(call, x, other)
    excess = _is_beyond_floor(rest, b).to(a.dtype)
    if not a.dtype.is_float:
        return elementwise("INTDIV", a, b) - excess
    # As in Python: the floor of a / b would be one too large where that quotient rounds up to a whole number.
    nearly_whole, quotient = (a - rest) / b - excess, a / b
    floor = elementwise("FLOOR", nearly_whole)
    whole = where(nearly_whole - floor > 0.5, floor + 1, floor)
    return where(b.equals(0), quotient, where(nearly_whole.equals(0), quotient * 0, whole))


@lowering("aten::div.out_mode", "aten::div.Scalar_mode_out")
def _divide_and_round(call: Call, x: Tensor, other: Operand, rounding_mode: str | None) -> Tensor:
    match rounding_mode:
        case None:
            return _divide(call, x, other)
        case "floor":
            return _floor_divide(call, x, other)
        case "trunc" if call.result.dtype.is_float:
            return elementwise("TRUNC", _divide(call, x, other).to(call.result.dtype))
        case "trunc":
            return elementwise("INTDIV", *_long_division(call, x, other)[:2])
    raise InvalidGraphError(f"there is no rounding mode {rounding_mode!r:.80}")


@lowering("aten::pow.Tensor_Tensor_out", "aten::pow.Tensor_Scalar_out", "aten::pow.Scalar_out")
def _power(call: Call, base: Operand, exponent: Operand) -> Tensor:
    x, y = working(call.result.dtype, base, exponent)
    # PyTorch computes these powers in the same ways, which differ from C's pow at -0 and -infinity.
    match exponent:
        case 0:
            return full(x.shape, 1, x.dtype)
        case 1 | 2 | 3:
            return functools.reduce(Tensor.__mul__, [x] * int(exponent))
        case -1 | -2 if x.dtype.is_float:
            return 1 / (x if exponent == -1 else x * x)
        case 0.5 | -0.5:
            return elementwise("SQRT" if exponent > 0 else "RSQRT", x)
    return elementwise("POWER", x, y)


@lowering("aten::maximum.out")
def _maximum(call: Call, x: Tensor, other: Tensor) -> Tensor:
    return maximum(*working(call.result.dtype, x, other))


@lowering("aten::minimum.out")
def _minimum(call: Call, x: Tensor, other: Tensor) -> Tensor:
    return minimum(*working(call.result.dtype, x, other))


@lowering("aten::fmax.out", "aten::fmin.out")
def _extreme_of_numbers(call: Call, x: Tensor, other: Tensor) -> Tensor:
    operator = "MAXIMUM" if call.operator == "aten::fmax.out" else "MINIMUM"
    return elementwise(operator, *working(call.result.dtype, x, other), nan_mode=IGNORE_NAN)


@lowering("aten::clamp.out", "aten::clamp.Tensor_out", "aten::hardtanh.out")
def _clamp(call: Call, x: Tensor, low: Operand | None, high: Operand | None) -> Tensor:
    [x] = working(call.result.dtype, x)
    for bound, extreme in (low, maximum), (high, minimum):
        if bound is not None:
            x = extreme(x, *working(call.result.dtype, bound))
    return x


@lowering("aten::neg.out")
def _negate(call: Call, x: Tensor) -> Tensor:
    return -x


@lowering("aten::abs.out")
def _absolute(call: Call, x: Tensor) -> Tensor:
    return abs(x)


@lowering("aten::sign.out")
def _sign(call: Call, x: Tensor) -> Tensor:
    [x] = working(x.dtype, x)
    return (x > 0).to(x.dtype) - (x < 0).to(x.dtype)


@lowering("aten::signbit.out")
def _is_negative(call: Call, x: Tensor) -> Tensor:
    """-0 is, and NaN never is."""
    [x] = working(x.dtype, x)
    return (x < 0) | (1 / x < 0) if x.dtype.is_float else x < 0


@lowering("aten::copysign.out", "aten::copysign.Scalar_out")
def _copy_sign(call: Call, x: Tensor, other: Operand) -> Tensor:
    x, sign = working(call.result.dtype, x, other)
    return where(_is_negative(call, sign), -abs(x), abs(x))


@lowering("aten::round.decimals_out")
def _round_to_decimals(call: Call, x: Tensor, decimals: int) -> Tensor:
    [x], scale = working(call.result.dtype, x), 10.0 ** abs(decimals)
    return (
        elementwise("ROUND", x / scale) * scale if decimals < 0 else elementwise("ROUND", x * scale) / scale
    )


@lowering(*_ROUNDINGS)
def _round(call: Call, x: Tensor) -> Tensor:
    return elementwise(_ROUNDINGS[call.operator], x) if x.dtype.is_float else x
