"""How elements look in registers and in memory.

In registers, integers of up to 32 bits are extended to int32, wider ones are pairs of words, and every float
is an fp32 that its own type can represent exactly. So kernels need no optional arithmetic type.
Only a relaxed node's fp16 values may be inexact. They are rounded as they are packed into words.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from vgfserve.compiler.element_types import BF16, BOOLEAN, FP8_E4M3, FP16, FP32, ElementType
from vgfserve.spirv.builder import Builder
from vgfserve.spirv.enums import Capability, Glsl, Op
from vgfserve.spirv.values import BOOL, FLOAT, HALF, INT, Value, vector

_SIGN, _EXPONENT, _FRACTION_BITS, _BIAS = 0x8000_0000, 0x7F80_0000, 23, 127


def literal(builder: Builder, dtype: ElementType, number: float) -> Value:
    if dtype.is_wide:
        return builder.compose([builder.integer(int(number)), builder.integer(int(number) >> 32)])
    return builder.constant(BOOL if dtype is BOOLEAN else FLOAT if dtype.is_float else INT, number)


def with_sign_of(magnitude: Value, source: Value) -> Value:
    return (magnitude.bitcast(INT) | source.bitcast(INT) & _SIGN).bitcast(FLOAT)


def round_to(dtype: ElementType, x: Value) -> Value:
    """The nearest value of a float type, ties to even.

    A device's own conversion may round towards zero, and NVIDIA's driver drops one to fp16 and back.
    """
    if dtype is FP32:
        return x
    bits = x.bitcast(INT)
    if dtype is BF16:
        rounded = (bits + 0x7FFF + bits.field(16, 1, signed=False)) & 0xFFFF_0000
        return x.is_nan().select(math.nan, rounded.bitcast(FLOAT))
    info = dtype.float_info
    # Adding a power of two whose last place is the type's own makes the adder do the rounding.
    exponent = (bits & _EXPONENT).clamp(
        *(int(e + _BIAS) << _FRACTION_BITS for e in (info.minexp, info.maxexp))
    )
    big = (exponent + (_FRACTION_BITS - info.nmant << _FRACTION_BITS)).bitcast(FLOAT)
    magnitude = abs(x) + big - big
    overflow = math.nan if dtype is FP8_E4M3 else math.inf
    return with_sign_of((magnitude > float(info.max)).select(overflow, magnitude), x)


def decode(dtype: ElementType, word: Value, offset: Value | int) -> Value:
    """The element that starts at a bit offset in a word."""
    if dtype.size == 4:
        return word.bitcast(FLOAT if dtype.is_float else INT)
    if dtype is FP16 and isinstance(offset, int):
        return word.glsl(Glsl.UNPACK_HALF_2X_16, result=vector(FLOAT, 2)).components()[offset // 16]
    bits = word.field(offset, dtype.bits, signed=dtype.is_integer and not dtype.is_unsigned)
    if dtype.is_integer:
        return bits
    if dtype is BOOLEAN:
        return ~bits.equals(0)
    if dtype is FP16:
        return decode(dtype, bits, 0)
    if dtype is BF16:
        return (bits << 16).bitcast(FLOAT)
    info = dtype.float_info
    code = bits & 0x7F
    normal = ((code << _FRACTION_BITS - info.nmant) + _rebias(dtype)).bitcast(FLOAT)
    magnitude = (code < 1 << info.nmant).select(code.to_float() * float(info.smallest_subnormal), normal)
    special = math.nan if dtype is FP8_E4M3 else code.equals(0x7C).select(math.inf, math.nan)
    return with_sign_of((normal > float(info.max)).select(special, magnitude), (bits << 24).bitcast(FLOAT))


def _rebias(dtype: ElementType) -> int:
    return int(_BIAS - 1 + dtype.float_info.minexp) << _FRACTION_BITS


def encode(dtype: ElementType, x: Value) -> Value:
    """A word whose low bits hold the element. The other bits are unspecified."""
    if dtype is BOOLEAN:
        return x.select(1, 0)
    if dtype is FP16:
        return _pack_halves(x, x)
    bits = x.bitcast(INT)
    if dtype.is_integer or dtype is FP32:
        return bits
    if dtype is BF16:
        return bits >> 16
    info = dtype.float_info
    magnitude = abs(x)
    normal = (magnitude.bitcast(INT) - _rebias(dtype)) >> _FRACTION_BITS - info.nmant
    subnormal = (magnitude * (1 / float(info.smallest_subnormal))).to_int()
    code = (magnitude < float(info.smallest_normal)).select(
        subnormal, normal.minimum(0x7C + 2 * (dtype is FP8_E4M3))
    )
    return x.is_nan().select(0x7F, code) | (bits >> 24) & 0x80


def _pack_halves(low: Value, high: Value) -> Value:
    pair = low.builder.compose([low, high])
    if low.builder.rounds_halves:
        low.builder.require(Capability.FLOAT_16)
        return pair.unary(Op.F_CONVERT, vector(HALF, 2)).bitcast(INT)
    return pair.glsl(Glsl.PACK_HALF_2X_16, result=INT)


class Lanes:
    """The elements that one thread handles together: as values, as packed words, or both.

    Each form is derived only when asked for, so data that is just moved is never unpacked.
    """

    def __init__(
        self, dtype: ElementType, values: Sequence[Value] | None = None, words: Sequence[Value] | None = None
    ) -> None:
        self.dtype = dtype
        self._values = values
        self._words = words

    @classmethod
    def filled(cls, builder: Builder, dtype: ElementType, number: float, count: int) -> Lanes:
        data = np.full(count, number).astype(dtype.numpy).tobytes()
        words = (
            None if len(data) % 4 else [builder.integer(word) for word in np.frombuffer(data, "<i4").tolist()]
        )
        return cls(dtype, [literal(builder, dtype, number)] * count, words)

    @classmethod
    def join(cls, parts: Sequence[Lanes]) -> Lanes:
        if len(parts) == 1:
            return parts[0]
        if all(part._words is not None for part in parts):
            return cls(parts[0].dtype, words=[word for part in parts for word in part.words])
        return cls(parts[0].dtype, [value for part in parts for value in part.values])

    @classmethod
    def choose(
        cls,
        condition: Value,
        dtype: ElementType,
        count: int,
        if_true: Callable[[], Lanes],
        if_false: Callable[[], Lanes],
    ) -> Lanes:
        """Runs only the side that is taken."""
        if condition.constant is not None:
            return if_true() if condition.constant else if_false()
        choose = condition.builder.choose
        if count * dtype.size % 4:
            return cls(dtype, choose(condition, lambda: if_true().values, lambda: if_false().values))
        return cls(dtype, words=choose(condition, lambda: if_true().words, lambda: if_false().words))

    def where(self, condition: Value, fill: float) -> Lanes:
        """These lanes if the condition holds, and else `fill`."""
        if self._words is None:
            other = literal(condition.builder, self.dtype, fill)
            return Lanes(self.dtype, [condition.select(value, other) for value in self.values])
        filled = Lanes.filled(condition.builder, self.dtype, fill, 4 * len(self._words) // self.dtype.size)
        return Lanes(self.dtype, words=list(map(condition.select, self._words, filled.words)))

    def part(self, start: int, count: int) -> Lanes:
        size = self.dtype.size
        if self._words is None or start * size % 4 or count * size % 4:
            return Lanes(self.dtype, self.values[start : start + count])
        return Lanes(self.dtype, words=self._words[start * size // 4 : (start + count) * size // 4])

    @property
    def values(self) -> list[Value]:
        if self._values is not None:
            return list(self._values)
        words = self.words
        if self.dtype.is_wide:
            return [words[i].builder.compose(words[i : i + 2]) for i in range(0, len(words), 2)]
        return [
            decode(self.dtype, word, offset) for word in words for offset in range(0, 32, self.dtype.bits)
        ]

    @property
    def words(self) -> list[Value]:
        """The lanes must fill whole words."""
        if self._words is not None:
            return list(self._words)
        values, dtype = self.values, self.dtype
        if dtype.is_wide:
            return [word for value in values for word in value.components()]
        if dtype is FP16:
            return list(map(_pack_halves, values[::2], values[1::2]))
        words: list[Value] = []
        for lane, value in enumerate(values):
            bits, offset = encode(dtype, value), lane * dtype.bits % 32
            words.append(words.pop().with_field(bits, offset, dtype.bits) if offset else bits)
        return words
