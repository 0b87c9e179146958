"""64-bit integer arithmetic on pairs of words, which needs no shaderInt64."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from vgfserve.spirv.enums import Glsl, Op
from vgfserve.spirv.values import FLOAT, INT, Type, Value, vector

_PACKED = vector(INT, 2)
_PAIR = Type(Op.TYPE_STRUCT, (INT, INT))
_WORD = 2.0**32
# A quotient estimated in fp32 and scaled by this is never too large, and has 18 correct bits.
_UNDERESTIMATE, _DIVISION_STEPS = 1 - 2.0**-19, 4


@dataclass(frozen=True, eq=False)
class Wide:
    """A signed integer that wraps. Its operators and methods mean what those of an int32 `Value` do."""

    low: Value
    high: Value

    @classmethod
    def of(cls, value: Value) -> Wide:
        """From an int32, or from the pair in which kernels hold an int48 or int64."""
        return cls(value, value >> 31) if value.type == INT else cls(*value.components())

    @classmethod
    def product(cls, value: Value, factor: Value) -> Wide:
        """`value` is an int32 or an int48, and `factor` an int32."""
        wide = cls.of(value)
        result = cls(*wide.low.apply(Op.S_MUL_EXTENDED, factor, _PAIR).components())
        if value.type == INT:
            return result
        # The low word was multiplied as if signed, which the high word makes up for.
        return cls(result.low, result.high + (wide.high - (wide.low >> 31)) * factor)

    @classmethod
    def truncated(cls, x: Value) -> Wide:
        """The whole part of a float from 0 to below 2**64, as unsigned."""
        high = (x * (1 / _WORD)).glsl(Glsl.FLOOR)
        return cls(*(part.unary(Op.CONVERT_F_TO_U, INT) for part in (x - high * _WORD, high)))

    def packed(self) -> Value:
        return self.low.builder.compose([self.low, self.high])

    def like(self, other: Wide | int) -> Wide:
        return other if isinstance(other, Wide) else Wide(self.low.like(other), self.low.like(other >> 32))

    def where(self, condition: Value, otherwise: Wide | int) -> Wide:
        other = self.like(otherwise)
        return Wide(condition.select(self.low, other.low), condition.select(self.high, other.high))

    def __add__(self, other: Wide) -> Wide:
        low = self.low + other.low
        return Wide(low, self.high + other.high + low.below(self.low).select(1, 0))

    def __sub__(self, other: Wide) -> Wide:
        return Wide(self.low - other.low, self.high - other.high - self.low.below(other.low).select(1, 0))

    def __neg__(self) -> Wide:
        return self.like(0) - self

    def __abs__(self) -> Wide:
        return (-self).where(self.high < 0, self)

    def __mul__(self, other: Wide) -> Wide:
        low, carry = self.low.apply(Op.U_MUL_EXTENDED, other.low, _PAIR).components()
        return Wide(low, carry + self.low * other.high + self.high * other.low)

    def __and__(self, other: Wide) -> Wide:
        return Wide(self.low & other.low, self.high & other.high)

    def __or__(self, other: Wide) -> Wide:
        return Wide(self.low | other.low, self.high | other.high)

    def __xor__(self, other: Wide) -> Wide:
        return Wide(self.low ^ other.low, self.high ^ other.high)

    def __invert__(self) -> Wide:
        return Wide(~self.low, ~self.high)

    def __lshift__(self, count: Value) -> Wide:
        """The count is taken modulo 64, as in the other shifts."""
        within = count & 31
        carried = self.low.shift_right_logical(1).shift_right_logical(31 - within)
        low = self.low << within
        return Wide(low, self.high << within | carried).where((count & 32).equals(0), Wide(low.like(0), low))

    def __rshift__(self, count: Value) -> Wide:
        return self._shift_right(count, self.high >> (count & 31), self.high >> 31)

    def shift_right_logical(self, count: Value) -> Wide:
        return self._shift_right(count, self.high.shift_right_logical(count & 31), count.like(0))

    def _shift_right(self, count: Value, high: Value, fill: Value) -> Wide:
        within = count & 31
        low = self.low.shift_right_logical(within) | self.high << 1 << 31 - within
        return Wide(low, high).where((count & 32).equals(0), Wide(high, fill))

    def round_right(self, shift: Value) -> Value:
        """The low word of (self + half) >> shift, for a shift from 1 to 63."""
        half = 1 << ((shift - 1) & 31)
        in_low = shift <= 32
        total = self + Wide(in_low.select(half, 0), in_low.select(0, half))
        count = shift & 31
        return (shift < 32).select(
            total.low.shift_right_logical(count) | total.high << ((32 - count) & 31), total.high >> count
        )

    def equals(self, other: Wide | int) -> Value:
        other = self.like(other)
        return self.low.equals(other.low) & self.high.equals(other.high)

    def __gt__(self, other: Wide) -> Value:
        return self.high.equals(other.high).select(other.low.below(self.low), self.high > other.high)

    def __ge__(self, other: Wide) -> Value:
        return ~(other > self)

    def below(self, bound: Wide) -> Value:
        return self.high.equals(bound.high).select(self.low.below(bound.low), self.high.below(bound.high))

    def minimum(self, other: Wide | int) -> Wide:
        return self.where(self.like(other) > self, other)

    def maximum(self, other: Wide | int) -> Wide:
        return self.where(self > self.like(other), other)

    def clamp(self, low: int, high: int) -> Wide:
        return self.maximum(low).minimum(high)

    def __truediv__(self, other: Wide) -> Wide:
        """Rounds towards zero. It has no loop, since some drivers limit a thread's iterations."""
        rest, divisor, quotient = abs(self), abs(other), self.like(0)
        inverse = _UNDERESTIMATE / divisor._approximate()
        for _ in range(_DIVISION_STEPS):
            part = Wide.truncated(rest._approximate() * inverse)
            quotient, rest = quotient + part, rest - part * divisor
        quotient += self.like(0).where(rest.below(divisor), 1)
        return (-quotient).where((self.high ^ other.high) < 0, quotient)

    def _approximate(self) -> Value:
        """As unsigned."""
        low, high = (word.unary(Op.CONVERT_U_TO_F, FLOAT) for word in (self.low, self.high))
        return high * _WORD + low

    def to_float(self, kept_bits: int) -> Value:
        """The leading bits, up to 31 of them. The last is set if any later bit is, so ties round rightly."""
        size = abs(self)
        low_top, high_top = (word.glsl(Glsl.FIND_U_MSB) for word in (size.low, size.high))
        dropped = (size.high.equals(0).select(low_top, high_top + 32) + (1 - kept_bits)).maximum(0)
        kept = size.shift_right_logical(dropped)
        magnitude = (kept.low | (kept << dropped).equals(size).select(0, 1)).to_float()
        magnitude *= (dropped + 127 << 23).bitcast(FLOAT)
        return (self.high < 0).select(-magnitude, magnitude)


def at_any_width(function: Callable[..., Any]) -> Callable[..., Value]:
    """Lets a function that is written with `Value`'s operators take and give pairs of words too."""

    def apply(*operands: Value) -> Value:
        result: Value | Wide = function(*(Wide.of(x) if x.type == _PACKED else x for x in operands))
        return result.packed() if isinstance(result, Wide) else result

    return apply
