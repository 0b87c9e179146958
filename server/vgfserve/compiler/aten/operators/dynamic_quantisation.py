"""Chooses a scale and a zero point from a tensor's range.

ExecuTorch computes them in float64, but its kernels use only the nearest fp32 of a scale. Pairs of floats
carry enough bits to find that one, and the same zero point.
"""

from typing import NamedTuple

from vgfserve.compiler.aten.promotion import convert
from vgfserve.compiler.aten.registry import Call, lowering
from vgfserve.compiler.aten.tensor import Tensor, elementwise, full, maximum, minimum, where
from vgfserve.compiler.element_types import FP32

_LEAST_SCALE = 6.1e-5
_SCALE_OF_ZEROS = 0.1


class _Pair(NamedTuple):
    """A number's nearest fp32, and what that leaves out."""

    head: Tensor
    tail: Tensor

    @classmethod
    def sum(cls, a: Tensor, b: Tensor) -> "_Pair":
        total = a + b
        of_b = total - a
        return cls(total, (a - (total - of_b)) + (b - of_b))

    @classmethod
    def product(cls, a: Tensor, b: Tensor) -> "_Pair":
        (a_high, a_low), (b_high, b_low), head = _halves(a), _halves(b), a * b
        return cls(head, a_high * b_high - head + a_high * b_low + a_low * b_high + a_low * b_low)

    def over(self, divisor: "_Pair") -> "_Pair":
        estimate = self.head / divisor.head
        product = _Pair.product(estimate, divisor.head)
        rest = self.head - product.head - product.tail + self.tail - estimate * divisor.tail
        return _Pair.sum(estimate, rest / divisor.head)


def _halves(x: Tensor) -> tuple[Tensor, Tensor]:
    """Two floats of 12 bits each, whose products are exact."""
    spread = x * 4097
    high = spread - (spread - x)
    return high, x - high


def _parameters(rows: Tensor, low: int, high: int) -> tuple[Tensor, Tensor]:
    rows, zero = convert(rows, FP32), full((), 0, FP32)
    least, most = minimum(rows.reduce("REDUCE_MIN", -1), 0), maximum(rows.reduce("REDUCE_MAX", -1), 0)
    exact = _Pair.sum(most, -least).over(_Pair(zero + (high - low), zero))
    is_zero, is_small = exact.head <= 2.0**-128, exact.head < _LEAST_SCALE
    scale = _Pair(
        where(is_zero, _SCALE_OF_ZEROS, maximum(exact.head, _LEAST_SCALE)), where(is_small, 0, exact.tail)
    )
    # A range that is too small is stretched to suit the least scale.
    stretch = where(is_small & ~is_zero, _LEAST_SCALE / exact.head, 1)
    below, above = (_Pair(-end * stretch, zero).over(scale) for end in (least, most))
    from_low, from_high = _Pair.sum(below.head, zero + low), _Pair.sum(above.head, zero + high)
    point = where(
        abs(low) - abs(below.head) < abs(high) - abs(above.head),
        from_low.head + (from_low.tail + below.tail),
        from_high.head + (from_high.tail + above.tail),
    )
    return scale.head, elementwise("ROUND", minimum(maximum(point, low), high))


def _as_results(call: Call, parameters: tuple[Tensor, Tensor]) -> list[Tensor]:
    return [x.reshape(*result.shape) for x, result in zip(parameters, call.results, strict=True)]


@lowering("quantized_decomposed::choose_qparams.Tensor_out")
def _for_tensor(call: Call, x: Tensor, low: int, high: int, eps: float, dtype: int) -> list[Tensor]:
    """ExecuTorch's kernel ignores `eps` too."""
    return _as_results(call, _parameters(x.reshape(-1), low, high))


@lowering("quantized_decomposed::choose_qparams_per_token_asymmetric.out")
def _for_tokens(call: Call, x: Tensor, dtype: int) -> list[Tensor]:
    return _as_results(call, _parameters(x, -128, 127))
