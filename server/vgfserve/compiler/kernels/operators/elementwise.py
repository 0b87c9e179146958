"""What each elementwise operator does to one element, whether alone, as a prologue or as an epilogue."""

import math
import operator
from collections.abc import Callable

from vgfserve.compiler.element_types import BOOLEAN, FP16, FP32, INT8, INT32, INT48, INT64, ElementType
from vgfserve.compiler.ir import Node
from vgfserve.compiler.kernels import transcendental
from vgfserve.compiler.kernels.elements import literal, round_to, with_sign_of
from vgfserve.compiler.kernels.meanings import Element, elementwise
from vgfserve.compiler.kernels.wide import Wide, at_any_width
from vgfserve.compiler.operators.attributes import DOUBLE_ROUND, IGNORE_NAN
from vgfserve.spirv.enums import Glsl
from vgfserve.spirv.values import FLOAT, INT, Value


def narrow(dtype: ElementType, x: Value) -> Value:
    """Floats round and integers wrap after every operator, so fusing changes no strict result."""
    if dtype.is_float:
        return round_to(dtype, x)
    return x.field(0, dtype.bits, signed=not dtype.is_unsigned) if dtype.is_integer and dtype.size < 4 else x


def _unsigned(dtype: ElementType, x: Value) -> Value:
    return x & (1 << dtype.bits) - 1 if dtype.size < 4 else x


def _exact(function: Callable[..., Value]) -> Element:
    return lambda _, *operands: at_any_width(function)(*operands)


def _narrowed(function: Callable[..., Value]) -> Element:
    return lambda node, *operands: narrow(node.dtype, at_any_width(function)(*operands))


add = _narrowed(operator.add)
equal = at_any_width(lambda a, b: a.equals(b))
greater = at_any_width(operator.gt)

elementwise("ADD")(add)
elementwise("BITWISE_AND")(_exact(operator.and_))
elementwise("BITWISE_OR")(_exact(operator.or_))
elementwise("BITWISE_XOR")(_exact(operator.xor))
elementwise("CEIL")(_exact(lambda x: x.glsl(Glsl.CEIL)))
elementwise("CLZ")(_exact(lambda x: 31 - x.glsl(Glsl.FIND_U_MSB)))
elementwise("COS")(_narrowed(transcendental.cos))
elementwise("EQUAL")(_exact(lambda a, b: a.equals(b)))
elementwise("ERF")(_narrowed(transcendental.erf))
elementwise("FLOOR")(_exact(lambda x: x.glsl(Glsl.FLOOR)))
elementwise("GREATER")(_exact(operator.gt))
elementwise("GREATER_EQUAL")(_exact(operator.ge))
elementwise("LOG")(_narrowed(transcendental.log))
elementwise("LOGICAL_AND")(_exact(operator.and_))
elementwise("LOGICAL_NOT")(_exact(operator.invert))
elementwise("LOGICAL_OR")(_exact(operator.or_))
elementwise("LOGICAL_XOR")(_exact(operator.xor))
elementwise("POW")(_narrowed(transcendental.power))
elementwise("RSQRT")(_narrowed(lambda x: x.glsl(Glsl.INVERSE_SQRT)))
elementwise("SELECT")(lambda _, condition, a, b: condition.select(a, b))
elementwise("SIGMOID")(_narrowed(transcendental.sigmoid))
elementwise("SIN")(_narrowed(transcendental.sin))
elementwise("SUB")(_narrowed(operator.sub))
elementwise("TANH")(_narrowed(transcendental.tanh))


@elementwise("ABS")
def _absolute(node: Node, x: Value) -> Value:
    return abs(x) if node.dtype.is_float else narrow(node.dtype, at_any_width(abs)(x))


@elementwise("BITWISE_NOT")
def _invert(node: Node, x: Value) -> Value:
    return x ^ node.dtype.limits[1] if node.dtype.is_unsigned else at_any_width(operator.invert)(x)


@elementwise("MUL")
def _multiply(node: Node, a: Value, b: Value, shift: Value | None = None) -> Value:
    if node.dtype.is_float and 0 in (a.constant, b.constant):
        # Mesa 22 folds this product to zero, even if the other factor is infinite or NaN.
        signs = (a.bitcast(INT) ^ b.bitcast(INT)).bitcast(FLOAT)
        return with_sign_of((abs(a + b) < math.inf).select(0.0, math.nan), signs)
    if shift is None or shift.constant == 0 or node.inputs[0].dtype is not INT32:
        return narrow(node.dtype, at_any_width(operator.mul)(a, b))
    return shift.equals(0).select(a * b, Wide.product(a, b).round_right(shift))


@elementwise("EXP")
def _exp(node: Node, x: Value) -> Value:
    if node.dtype is FP16:  # whose last place is far above the error of the device's own function
        return round_to(FP16, (x * math.log2(math.e)).glsl(Glsl.EXP_2))
    return round_to(node.dtype, transcendental.exp(x))


@elementwise("RECIPROCAL")
def _reciprocal(node: Node, x: Value) -> Value:
    return transcendental.reciprocal(x) if node.dtype is FP32 else round_to(node.dtype, 1 / x)


@elementwise("INTDIV")
def _divide(node: Node, a: Value, b: Value) -> Value:
    if node.dtype.is_wide:
        divisor = Wide.of(b)
        return (Wide.of(a) / divisor.where(~divisor.equals(0), 1)).packed()
    # On a CPU, dividing by zero, or the least integer by -1, would end the process.
    quotient = a / (b.equals(0) | b.equals(-1)).select(1, b)
    return narrow(node.dtype, b.equals(-1).select(-quotient, quotient))


@elementwise("LOGICAL_LEFT_SHIFT")
def _shift_left(node: Node, x: Value, count: Value) -> Value:
    if node.dtype.is_wide:
        return (Wide.of(x) << Wide.of(count).low).packed()
    return narrow(node.dtype, x << (count & 31))


@elementwise("ARITHMETIC_RIGHT_SHIFT")
def _shift_arithmetic(node: Node, x: Value, count: Value) -> Value:
    if node.dtype.is_wide:
        wide, count = Wide.of(x), Wide.of(count).low
        last_bit = Wide.of(((wide + wide) >> count).low & 1)
        return ((wide >> count) + last_bit if node["round"] else wide >> count).packed()
    count &= 31
    # The last bit shifted out, or 0 if there is none.
    return (x >> count) + ((x << 1) >> count & 1) if node["round"] else x >> count


@elementwise("LOGICAL_RIGHT_SHIFT")
def _shift_logical(node: Node, x: Value, count: Value) -> Value:
    if node.dtype.is_wide:
        return Wide.of(x).shift_right_logical(Wide.of(count).low).packed()
    return narrow(node.dtype, _unsigned(node.dtype, x).shift_right_logical(count & 31))


def _extreme(node: Node, a: Value, b: Value, a_wins: Value) -> Value:
    # Any comparison with NaN is false, and so picks b.
    return (a_wins | (b if node["nan_mode"] == IGNORE_NAN else a).is_nan()).select(a, b)


@elementwise("MAXIMUM")
def maximum(node: Node, a: Value, b: Value) -> Value:
    if node.dtype.is_wide:
        return greater(a, b).select(a, b)
    return _extreme(node, a, b, a >= b) if node.dtype.is_float else a.maximum(b)


@elementwise("MINIMUM")
def minimum(node: Node, a: Value, b: Value) -> Value:
    if node.dtype.is_wide:
        return greater(a, b).select(b, a)
    return _extreme(node, a, b, a < b) if node.dtype.is_float else a.minimum(b)


@elementwise("CLAMP")
def _clamp(node: Node, x: Value) -> Value:
    low: float = node["min_val"]
    high: float = node["max_val"]
    if not node.dtype.is_float:
        return at_any_width(lambda x: x.clamp(low, high))(x)
    x = (x >= low).select(x, low) if node["nan_mode"] == IGNORE_NAN else (x < low).select(low, x)
    return (x > high).select(high, x)


@elementwise("NEGATE")
def _negate(node: Node, x: Value, input_point: Value, output_point: Value) -> Value:
    return -x if node.dtype.is_float else (input_point - x + output_point).clamp(*node.dtype.limits)


@elementwise("CAST")
def _cast(node: Node, x: Value) -> Value:
    source, dtype = node.inputs[0].dtype, node.dtype
    if source is dtype:
        return x
    if dtype is BOOLEAN:
        return ~at_any_width(lambda x: x.equals(0))(x)
    if source is BOOLEAN:
        return x.select(literal(x.builder, dtype, 1), literal(x.builder, dtype, 0))
    if source.is_float:
        return round_to(dtype, x) if dtype.is_float else _saturate(x, dtype)
    if dtype.is_wide:
        return Wide.of(x).packed()
    if dtype.is_integer:
        return x if dtype.size > source.size else narrow(dtype, Wide.of(x).low)
    if source is INT64:  # a narrower float is rounded from an exact fp32, or it would be rounded twice
        return round_to(dtype, Wide.of(x).to_float(31 if dtype is FP32 else 24))
    if source is INT32 and dtype is not FP32:
        # Keep only a trace of the bits that fp32 cannot hold, or they would be rounded twice.
        x = (x + (1 << 24)).below(1 << 25).select(x, x & ~0xFF | (x & 0xFF).equals(0).select(0, 0x100))
    return round_to(dtype, x.to_float())


def _saturate(x: Value, dtype: ElementType) -> Value:
    """TOSA leaves NaN open, but the result must lie in its type's range, as it may index a TABLE."""
    least, greatest = dtype.limits
    whole = x.glsl(Glsl.ROUND_EVEN).glsl(Glsl.N_MAX, least)
    if dtype is INT64:
        size = Wide.truncated(abs(whole).minimum(2.0**63))
        return (-size).where(whole < 0, size).where(whole < 2.0**63, greatest).packed()
    if dtype is not INT32:
        return whole.minimum(greatest).to_int()
    return (x >= 2.0**31).select(greatest, whole.to_int())


@elementwise("RESCALE")
def _rescale(
    node: Node, x: Value, multiplier: Value, shift: Value, input_point: Value, output_point: Value
) -> Value:
    source, dtype = node.inputs[0].dtype, node.dtype
    if node["input_unsigned"]:
        x, input_point = _unsigned(source, x), _unsigned(source, input_point)
    scaled = _scale(node, x if source is INT48 else x - input_point, multiplier, shift)
    if node["output_unsigned"]:
        return narrow(dtype, (scaled + _unsigned(dtype, output_point)).clamp(0, (1 << dtype.bits) - 1))
    return scaled if dtype is INT32 else (scaled + output_point).clamp(*dtype.limits)


def _scale(node: Node, x: Value, multiplier: Value, shift: Value) -> Value:
    """The specification's apply_scale, by the cheapest exact method that the known shifts allow."""
    source, shifts = node.inputs[0].dtype, node.inputs[2].contents
    least, greatest = (2, 62) if shifts is None else shifts.extent
    rounds_twice = node["rounding_mode"] == DOUBLE_ROUND and greatest > 31
    # A narrow value has room to move up, until the result lies wholly in the product's high word.
    room = 31 - source.bits - (source is not INT8)
    if not rounds_twice and 33 - room <= least and greatest < 33:
        if (
            shift.constant is not None
            and multiplier.constant is not None
            and int(multiplier.constant) % 2**least == 0
        ):
            return x * (multiplier >> shift)
        return Wide.product(x << 33 - shift, multiplier).high + 1 >> 1
    product = Wide.product(x, multiplier)
    if rounds_twice:
        nudge = (Wide.of(x).high < 0).select(-(1 << 30), 1 << 30)
        product += Wide.of(nudge if least > 31 else (shift > 31).select(nudge, 0))
    if least >= 33:  # the rounding term cannot touch the low word
        return product.high + (1 << shift - 33) >> shift - 32
    return product.round_right(shift)
