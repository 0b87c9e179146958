"""64-bit integer arithmetic on pairs of words, which needs no shaderInt64."""

from typing import NamedTuple

from vgfserve.spirv.enums import Op
from vgfserve.spirv.values import INT, Type, Value

_PAIR = Type(Op.TYPE_STRUCT, (INT, INT))


class Wide(NamedTuple):
    low: Value
    high: Value

    @classmethod
    def of(cls, value: Value) -> "Wide":
        """From an int32, or from the pair in which kernels hold an int48."""
        return cls(value, value >> 31) if value.type == INT else cls(*value.components())

    @classmethod
    def product(cls, value: Value, factor: Value) -> "Wide":
        """`value` is an int32 or an int48, and `factor` an int32."""
        low, high = cls.of(value)
        result = cls(*low.apply(Op.S_MUL_EXTENDED, factor, _PAIR).components())
        if value.type == INT:
            return result
        # The low word was multiplied as if signed, which the high word makes up for.
        return cls(result.low, result.high + (high - (low >> 31)) * factor)

    def packed(self) -> Value:
        return self.low.builder.compose(self)

    def plus(self, other: "Wide") -> "Wide":
        low = self.low + other.low
        return Wide(low, self.high + other.high + low.below(self.low).select(1, 0))

    def round_right(self, shift: Value) -> Value:
        """The low word of (self + half) >> shift, for a shift from 1 to 63."""
        half = 1 << ((shift - 1) & 31)
        in_low = shift <= 32
        low, high = self.plus(Wide(in_low.select(half, 0), in_low.select(0, half)))
        count = shift & 31
        return (shift < 32).select(
            low.shift_right_logical(count) | high << ((32 - count) & 31), high >> count
        )
