"""Resizing images. Positions and weights follow from the shapes, so they are tables for each dimension.

The tables are worked out in the type that PyTorch uses, since rounding decides which pixel is the nearest.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from vgfserve.compiler.aten.registry import Call, lowering
from vgfserve.compiler.aten.tensor import Tensor, constant, elementwise, maximum, minimum
from vgfserve.compiler.aten.windows import Table, Windows, check_table, count_to, take
from vgfserve.compiler.element_types import INT32, UINT8
from vgfserve.compiler.errors import InvalidGraphError


class _Axis(NamedTuple):
    dim: int
    size: int
    steps: Table  # 0, 1, 2... for the result's pixels
    scale: Any  # the input's pixels for each of them
    align_corners: bool


class _Filter(NamedTuple):
    radius: int
    weight: Callable[[Table], Table]  # by distance


def _cubic(distance: Table) -> Table:
    """Keys's kernel with a = -0.5."""
    near, far = (
        (1.5 * distance - 2.5) * distance**2 + 1,
        -0.5 * (((distance - 5) * distance + 8) * distance - 4),
    )
    return np.where(distance < 1, near, np.where(distance < 2, far, 0))


_TRIANGLE, _CUBIC = _Filter(1, lambda distance: np.maximum(1 - distance, 0)), _Filter(2, _cubic)


def _axes(
    call: Call, x: Tensor, factors: Sequence[float | None] | None, align_corners: bool, real: type
) -> list[_Axis]:
    """The width, and then the height."""
    axes = []
    for dim, factor in zip((-1, -2), reversed(factors or (None, None)), strict=True):
        size, count = x.shape[dim], call.result.shape[dim]
        if align_corners:
            scale = real(size - 1) / real(count - 1) if count > 1 else real(0)
        else:
            scale = real(1 / factor) if factor else real(size) / real(count)
        if not (size and 0 <= scale <= 2 * size):
            raise InvalidGraphError(f"a scale of {factor} does not turn {size} pixels into {count}")
        axes.append(_Axis(dim, size, count_to(count).astype(real), scale, align_corners))
    return axes


def _linear(axis: _Axis) -> tuple[Windows, Table]:
    source = axis.scale * axis.steps if axis.align_corners else axis.scale * (axis.steps + 0.5) - 0.5
    source = source.clip(0, axis.size - 1)
    first = source.astype(np.int64)
    windows, fraction = Windows(axis.dim, first, np.minimum(first + 1, axis.size - 1)), source - first
    return windows, np.stack([1 - fraction, fraction])[: windows.width]


def _antialiased(axis: _Axis, filter: _Filter) -> tuple[Windows, Table]:
    """When shrinking, the filter widens to cover every pixel."""
    centres, stretch = axis.scale * (axis.steps + 0.5), max(axis.scale, 1)
    first, end = (
        (centres + side * filter.radius * stretch + 0.5).astype(np.int64).clip(0, axis.size)
        for side in (-1, 1)
    )
    windows = Windows(axis.dim, first, end - 1)
    check_table(windows.width * len(first))
    positions = first + np.arange(windows.width)[:, None]
    weights = filter.weight(np.abs((positions - centres + 0.5) / stretch)) * (positions < end)
    totals = weights.sum(0)
    return windows, weights / np.where(totals, totals, 1)


def _filter_bytes(x: Tensor, windows: Windows, weights: Table) -> Tensor:
    """PyTorch resizes uint8 with the most precise weights that fit int16, and rounds after each dimension."""
    bits = next((bits for bits in range(22) if weights.max() * 2 ** (bits + 1) + 0.5 >= 2**15), 22)
    sums = windows.sums(x, np.trunc(weights * 2**bits + np.copysign(0.5, weights)))
    rounded = elementwise("ARITHMETIC_RIGHT_SHIFT", sums, bits, round=1)
    return minimum(maximum(rounded, 0), 255).to(UINT8)


def _interpolate(
    call: Call,
    x: Tensor,
    factors: Sequence[float | None] | None,
    align_corners: bool,
    tabulate: Callable[[_Axis], tuple[Windows, Table]],
) -> Tensor:
    if not (x.dtype.is_float or x.dtype is UINT8):
        raise call.refuse(f"PyTorch does not interpolate {x.dtype}; convert the image to float32")
    for axis in _axes(call, x, factors, align_corners, np.float32 if x.dtype.is_float else np.float64):
        if len(axis.steps) != axis.size:
            windows, weights = tabulate(axis)
            x = _filter_bytes(x, windows, weights) if x.dtype is UINT8 else windows.sums(x, weights)
    return x


@lowering("aten::upsample_nearest2d.vec_out")
def _nearest(call: Call, x: Tensor, size: Sequence[int] | None, factors: Sequence[float] | None) -> Tensor:
    for axis in _axes(call, x, factors, False, np.float32):
        # PyTorch disregards a given factor where the size stays or doubles.
        scale = {axis.size: 1, 2 * axis.size: 0.5}.get(len(axis.steps), axis.scale)
        x = take(x, axis.dim, constant(np.minimum(np.floor(axis.steps * scale), axis.size - 1), INT32))
    return x


@lowering("aten::upsample_bilinear2d.vec_out")
def _bilinear(
    call: Call, x: Tensor, size: Sequence[int] | None, align_corners: bool, factors: Sequence[float] | None
) -> Tensor:
    return _interpolate(call, x, factors, align_corners, _linear)


@lowering("aten::_upsample_bilinear2d_aa.out", "aten::_upsample_bicubic2d_aa.out")
def _with_antialiasing(
    call: Call, x: Tensor, size: Sequence[int], align_corners: bool, down: float | None, across: float | None
) -> Tensor:
    filter = _CUBIC if "bicubic" in call.operator else _TRIANGLE
    return _interpolate(call, x, (down, across), align_corners, lambda axis: _antialiased(axis, filter))
