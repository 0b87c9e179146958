"""Comparisons, selection, and operators on truth values and bits."""

import math
import operator
from collections.abc import Callable

from vgfserve.compiler.aten.promotion import common_type, convert, working
from vgfserve.compiler.aten.registry import Call, lowering, refused
from vgfserve.compiler.aten.tensor import Operand, Tensor, elementwise, full, where
from vgfserve.compiler.element_types import BOOLEAN, UINT8

Binary = Callable[[Tensor, Tensor], Tensor]

refused("only the exporter has this form; it should write allclose.out", "aten::allclose.Tensor")


def _both_forms(**functions: Binary) -> dict[str, Binary]:
    forms = "Tensor_out", "Scalar_out"
    return {f"aten::{name}.{form}": function for name, function in functions.items() for form in forms}


_RELATIONS = _both_forms(
    eq=Tensor.equals,
    ne=lambda a, b: ~a.equals(b),
    lt=operator.lt,
    le=operator.le,
    gt=operator.gt,
    ge=operator.ge,
)
_BITWISE = _both_forms(bitwise_and=operator.and_, bitwise_or=operator.or_, bitwise_xor=operator.xor)
_LOGICAL: dict[str, Binary] = {
    "aten::logical_and.out": operator.and_,
    "aten::logical_or.out": operator.or_,
    "aten::logical_xor.out": operator.xor,
}


@lowering(*_RELATIONS)
def _compare(call: Call, x: Tensor, other: Operand) -> Tensor:
    dtype = common_type(x, other)
    if dtype is BOOLEAN:
        dtype = UINT8
    return _RELATIONS[call.operator](convert(x, dtype), convert(other, dtype))


@lowering("aten::isnan.out")
def _is_nan(call: Call, x: Tensor) -> Tensor:
    return ~x.equals(x) if x.dtype.is_float else full(x.shape, False, BOOLEAN)


@lowering("aten::isinf.out")
def _is_infinite(call: Call, x: Tensor) -> Tensor:
    return abs(x).equals(math.inf) if x.dtype.is_float else full(x.shape, False, BOOLEAN)


@lowering("aten::allclose.out")
def _all_close(
    call: Call, x: Tensor, other: Tensor, rtol: float, atol: float, equal_nan: bool, unused: bool
) -> Tensor:
    """Integers must be equal, as in ExecuTorch's kernel."""
    a, b = working(x.dtype, x, other)
    is_close = a.equals(b)
    if a.dtype.is_float:
        distance = abs(a - b)
        is_close |= (distance < math.inf) & (distance <= abs(b * rtol) + atol)
        if equal_nan:
            is_close |= _is_nan(call, a) & _is_nan(call, b)
    if not is_close.size:
        return full(call.result.shape, True, BOOLEAN)
    return is_close.reshape(-1).reduce("REDUCE_ALL", 0).reshape(*call.result.shape)


@lowering("aten::where.self_out")
def _where(call: Call, condition: Tensor, x: Tensor, other: Tensor) -> Tensor:
    return where(condition.to(BOOLEAN), convert(x, call.result.dtype), convert(other, call.result.dtype))


@lowering("aten::masked_fill.Scalar_out", "aten::masked_fill.Tensor_out")
def _masked_fill(call: Call, x: Tensor, mask: Tensor, value: Operand) -> Tensor:
    return where(mask.to(BOOLEAN), convert(value, x.dtype), x)


@lowering(*_LOGICAL)
def _logical(call: Call, x: Tensor, other: Tensor) -> Tensor:
    return _LOGICAL[call.operator](convert(x, BOOLEAN), convert(other, BOOLEAN))


@lowering("aten::logical_not.out")
def _logical_not(call: Call, x: Tensor) -> Tensor:
    return ~convert(x, BOOLEAN)


@lowering(*_BITWISE)
def _bitwise(call: Call, x: Tensor, other: Operand) -> Tensor:
    return _BITWISE[call.operator](convert(x, call.result.dtype), convert(other, call.result.dtype))


@lowering("aten::bitwise_not.out")
def _bitwise_not(call: Call, x: Tensor) -> Tensor:
    return ~x


def _is_within_width(count: Tensor) -> Tensor:
    """Any other count shifts all bits out."""
    return (count >= 0) & (count < count.dtype.bits)


@lowering("aten::bitwise_left_shift.Tensor_out", "aten::bitwise_left_shift.Tensor_Scalar_out")
@lowering("aten::__lshift__.Tensor_out", "aten::__lshift__.Scalar_out")
def _shift_left(call: Call, x: Tensor, other: Operand) -> Tensor:
    x, count = working(call.result.dtype, x, other)
    return where(_is_within_width(count), elementwise("LOGICAL_LEFT_SHIFT", x, count), 0)


@lowering("aten::bitwise_right_shift.Tensor_out", "aten::bitwise_right_shift.Tensor_Scalar_out")
@lowering("aten::__rshift__.Tensor_out", "aten::__rshift__.Scalar_out")
def _shift_right(call: Call, x: Tensor, other: Operand) -> Tensor:
    x, count = working(call.result.dtype, x, other)
    most = x.dtype.bits - (not x.dtype.is_unsigned)
    return elementwise("ARITHMETIC_RIGHT_SHIFT", x, where(_is_within_width(count), count, most), round=0)
