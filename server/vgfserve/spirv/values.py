"""Values of a shader under construction. Python's operators on them emit instructions."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from vgfserve.spirv.enums import Capability, Glsl, Op

if TYPE_CHECKING:
    from vgfserve.spirv.builder import Builder


class Type(NamedTuple):
    """A type's declaration: its opcode, the types it is built from, then its literal operands."""

    opcode: Op
    parts: tuple[Type, ...] = ()
    literals: tuple[int, ...] = ()


BOOL = Type(Op.TYPE_BOOL)
INT = Type(Op.TYPE_INT, (), (32, 0))
FLOAT = Type(Op.TYPE_FLOAT, (), (32,))
HALF = Type(Op.TYPE_FLOAT, (), (16,))  # only moved and converted


def vector(component: Type, count: int) -> Type:
    return component if count == 1 else Type(Op.TYPE_VECTOR, (component,), (count,))


def wrap(number: int) -> int:
    """The signed 32-bit integer with the same low bits."""
    return (number + 0x8000_0000) % 0x1_0000_0000 - 0x8000_0000


_PACKED_4X8 = 0
_FOLDS: dict[Op, Callable[[Any, Any], Any]] = {
    Op.I_ADD: operator.add,
    Op.I_SUB: operator.sub,
    Op.I_MUL: operator.mul,
    Op.BITWISE_AND: operator.and_,
    Op.BITWISE_OR: operator.or_,
    Op.BITWISE_XOR: operator.xor,
    Op.SHIFT_LEFT_LOGICAL: lambda value, count: value << count % 32,
    Op.SHIFT_RIGHT_ARITHMETIC: lambda value, count: value >> count % 32,
    Op.SHIFT_RIGHT_LOGICAL: lambda value, count: value % 2**32 >> count % 32,
    Op.S_LESS_THAN: operator.lt,
    Op.S_LESS_THAN_EQUAL: operator.le,
    Op.I_EQUAL: operator.eq,
}
_RIGHT_IDENTITIES = {
    Op.I_ADD: 0,
    Op.I_SUB: 0,
    Op.I_MUL: 1,
    Op.BITWISE_OR: 0,
    Op.SHIFT_LEFT_LOGICAL: 0,
    Op.SHIFT_RIGHT_ARITHMETIC: 0,
    Op.SHIFT_RIGHT_LOGICAL: 0,
}


class Value:
    """Integers are signed, and wrap. Float operations are never contracted or reordered."""

    __slots__ = ("builder", "constant", "id", "type")

    def __init__(self, builder: Builder, type: Type, id: int, constant: float | None = None) -> None:
        self.builder = builder
        self.type = type
        self.id = id
        self.constant = constant

    def __bool__(self) -> bool:
        raise TypeError("a shader's value is unknown until it runs; use select, when or choose")

    def like(self, other: Value | float) -> Value:
        return other if isinstance(other, Value) else self.builder.constant(self.type, other)

    def apply(self, opcode: Op, other: Value | float, result: Type | None = None) -> Value:
        other = self.like(other)
        if other.constant is not None:
            if self.constant is not None and opcode in _FOLDS:
                return self.builder.constant(
                    result or self.type, _FOLDS[opcode](self.constant, other.constant)
                )
            if _RIGHT_IDENTITIES.get(opcode) == other.constant:
                return self
        elif self.constant == 0 and opcode in (Op.I_ADD, Op.BITWISE_OR):
            return other
        return self.builder.pure(opcode, result or self.type, self.id, other.id)

    def unary(self, opcode: Op, result: Type | None = None) -> Value:
        return self.builder.pure(opcode, result or self.type, self.id)

    def glsl(self, instruction: Glsl, *others: Value | float, result: Type | None = None) -> Value:
        operands = [self.like(other).id for other in others]
        return self.builder.pure(
            Op.EXT_INST, result or self.type, self.builder.glsl_set, instruction, self.id, *operands
        )

    def _pick(self, integer: Op, real: Op) -> Op:
        return real if self.type == FLOAT else integer

    def __add__(self, other: Value | float) -> Value:
        return self.apply(self._pick(Op.I_ADD, Op.F_ADD), other)

    def __sub__(self, other: Value | float) -> Value:
        return self.apply(self._pick(Op.I_SUB, Op.F_SUB), other)

    def __rsub__(self, other: float) -> Value:
        return self.like(other) - self

    def __mul__(self, other: Value | float) -> Value:
        return self.apply(self._pick(Op.I_MUL, Op.F_MUL), other)

    def __truediv__(self, other: Value | float) -> Value:
        """For integers, this rounds towards zero."""
        return self.apply(self._pick(Op.S_DIV, Op.F_DIV), other)

    def __rtruediv__(self, other: float) -> Value:
        return self.like(other) / self

    def __neg__(self) -> Value:
        return self.unary(self._pick(Op.S_NEGATE, Op.F_NEGATE))

    def __abs__(self) -> Value:
        return self.glsl(Glsl.F_ABS if self.type == FLOAT else Glsl.S_ABS)

    def __lshift__(self, count: Value | int) -> Value:
        return self.apply(Op.SHIFT_LEFT_LOGICAL, count)

    def __rlshift__(self, other: int) -> Value:
        return self.like(other) << self

    def __rshift__(self, count: Value | int) -> Value:
        return self.apply(Op.SHIFT_RIGHT_ARITHMETIC, count)

    def shift_right_logical(self, count: Value | int) -> Value:
        return self.apply(Op.SHIFT_RIGHT_LOGICAL, count)

    def __and__(self, other: Value | int) -> Value:
        if self.type != BOOL:
            return self.apply(Op.BITWISE_AND, other)
        other = self.like(other)
        for known, rest in ((self, other), (other, self)):
            if known.constant is not None:
                return rest if known.constant else known
        return self.apply(Op.LOGICAL_AND, other)

    def __or__(self, other: Value | int) -> Value:
        return self.apply(Op.LOGICAL_OR if self.type == BOOL else Op.BITWISE_OR, other)

    def __xor__(self, other: Value | int) -> Value:
        return self.apply(Op.LOGICAL_NOT_EQUAL if self.type == BOOL else Op.BITWISE_XOR, other)

    def __invert__(self) -> Value:
        if self.type != BOOL:
            return self.unary(Op.NOT)
        return self.unary(Op.LOGICAL_NOT) if self.constant is None else self.like(not self.constant)

    def __lt__(self, other: Value | float) -> Value:
        return self.apply(self._pick(Op.S_LESS_THAN, Op.F_ORD_LESS_THAN), other, BOOL)

    def __le__(self, other: Value | float) -> Value:
        return self.apply(self._pick(Op.S_LESS_THAN_EQUAL, Op.F_ORD_LESS_THAN_EQUAL), other, BOOL)

    def __gt__(self, other: Value | float) -> Value:
        return self.like(other) < self

    def __ge__(self, other: Value | float) -> Value:
        return self.like(other) <= self

    def below(self, bound: Value | int) -> Value:
        """The unsigned comparison: whether 0 <= self < bound."""
        return self.apply(Op.U_LESS_THAN, bound, BOOL)

    def equals(self, other: Value | float) -> Value:
        return self.apply(self._pick(Op.I_EQUAL, Op.F_ORD_EQUAL), other, BOOL)

    def is_nan(self) -> Value:
        return self.unary(Op.IS_NAN, BOOL)

    def minimum(self, other: Value | float) -> Value:
        """Undefined for NaN, as is `maximum`."""
        return self.glsl(Glsl.F_MIN if self.type == FLOAT else Glsl.S_MIN, other)

    def maximum(self, other: Value | float) -> Value:
        return self.glsl(Glsl.F_MAX if self.type == FLOAT else Glsl.S_MAX, other)

    def clamp(self, low: Value | float, high: Value | float) -> Value:
        return self.maximum(low).minimum(high)

    def multiply_add(self, factor: Value | float, addend: Value | float) -> Value:
        return self.glsl(Glsl.FMA, factor, addend) if self.type == FLOAT else self * factor + addend

    def dot_bytes(self, other: Value) -> Value:
        """The dot product of two words of four signed bytes."""
        self.builder.require(Capability.DOT_PRODUCT_INPUT_4X_8BIT_PACKED)
        self.builder.require(Capability.DOT_PRODUCT, "SPV_KHR_integer_dot_product")
        return self.builder.pure(Op.S_DOT, INT, self.id, other.id, _PACKED_4X8)

    def select(self, if_true: Value | float, if_false: Value | float) -> Value:
        """Python numbers take the type of the other operand, or else their own."""
        typed = [operand for operand in (if_true, if_false) if isinstance(operand, Value)]
        model = typed[0] if typed else self.builder.constant(INT if isinstance(if_true, int) else FLOAT, 0)
        if_true, if_false = model.like(if_true), model.like(if_false)
        if self.constant is not None:
            return if_true if self.constant else if_false
        return self.builder.pure(Op.SELECT, model.type, self.id, if_true.id, if_false.id)

    def bitcast(self, type: Type) -> Value:
        return self if type == self.type else self.unary(Op.BITCAST, type)

    def to_float(self) -> Value:
        return self.unary(Op.CONVERT_S_TO_F, FLOAT)

    def to_int(self) -> Value:
        return self.unary(Op.CONVERT_F_TO_S, INT)

    def field(self, offset: Value | int, width: int, *, signed: bool) -> Value:
        opcode = Op.BIT_FIELD_S_EXTRACT if signed else Op.BIT_FIELD_U_EXTRACT
        return self.builder.pure(opcode, INT, self.id, self.like(offset).id, self.like(width).id)

    def with_field(self, bits: Value, offset: int, width: int) -> Value:
        return self.builder.pure(
            Op.BIT_FIELD_INSERT, INT, self.id, bits.id, self.like(offset).id, self.like(width).id
        )

    def components(self) -> list[Value]:
        """The parts of a vector, or of a structure of like members. A scalar is its own only part."""
        if not self.type.parts:
            return [self]
        count = self.type.literals[0] if self.type.literals else len(self.type.parts)
        return [self.builder.pure(Op.COMPOSITE_EXTRACT, self.type.parts[0], self.id, i) for i in range(count)]
