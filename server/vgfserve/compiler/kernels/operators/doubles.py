"""Between fp32 and the bits of a float64, which kernels hold as an int64. Subnormal fp32 values become 0."""

import math

from vgfserve.compiler.ir import Node
from vgfserve.compiler.kernels.meanings import elementwise
from vgfserve.compiler.kernels.wide import Wide
from vgfserve.spirv.values import FLOAT, INT, Value

_SIGN, _MAGNITUDE = 0x8000_0000, 0x7FFF_FFFF
_SINGLE_INFINITY, _SINGLE_LEAST_NORMAL = 0xFF << 23, 1 << 23
# The rest are high words of a float64. Its low word has three more bits of an fp32, and then 29 others.
_INFINITY, _REBIAS = 0x7FF << 20, 1023 - 127 << 20
_BEYOND_SINGLE = _REBIAS + (_SINGLE_INFINITY >> 3)
_OTHER_BITS = 29


@elementwise("TO_DOUBLE")
def _to_double(_: Node, x: Value) -> Value:
    bits = x.bitcast(INT)
    magnitude = bits & _MAGNITUDE
    high = (magnitude >= _SINGLE_INFINITY).select(magnitude >> 3 | _INFINITY, (magnitude >> 3) + _REBIAS)
    size = Wide(bits << _OTHER_BITS, high).where(magnitude >= _SINGLE_LEAST_NORMAL, 0)
    return Wide(size.low, size.high | bits & _SIGN).packed()


@elementwise("FROM_DOUBLE")
def _from_double(_: Node, x: Value) -> Value:
    """The nearest fp32, ties to even."""
    double = Wide.of(x)
    low, high = double.low, double.high & _MAGNITUDE
    kept = high.clamp(_REBIAS, _BEYOND_SINGLE - 1) - _REBIAS << 3 | low.shift_right_logical(_OTHER_BITS)
    dropped = low.field(0, _OTHER_BITS, signed=False)
    rounded = kept + (dropped + (kept & 1) > 1 << _OTHER_BITS - 1).select(1, 0)
    magnitude = (high >= _BEYOND_SINGLE).select(
        _SINGLE_INFINITY, (rounded >= _SINGLE_LEAST_NORMAL).select(rounded, 0)
    )
    is_nan = Wide(low, high) > double.like(_INFINITY << 32)
    return is_nan.select(math.nan, (magnitude | double.high & _SIGN).bitcast(FLOAT))
