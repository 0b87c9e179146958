"""grid_sample: reading an image or a volume at positions that are data."""

from enum import IntEnum

import numpy as np

from vgfserve.compiler.aten.registry import Call, lowering
from vgfserve.compiler.aten.rows import gather_rows
from vgfserve.compiler.aten.tensor import Tensor, constant, elementwise, full, maximum, minimum, where
from vgfserve.compiler.element_types import BOOLEAN, FP32, INT32


class Interpolation(IntEnum):
    LINEAR = 0
    NEAREST = 1
    CUBIC = 2


class Padding(IntEnum):
    ZEROS = 0
    BORDER = 1
    REFLECTION = 2


def _bring_inside(position: Tensor, size: int, padding: Padding, align_corners: bool) -> Tensor:
    if padding is Padding.ZEROS:
        return position
    if padding is Padding.REFLECTION and size > 1:
        edge, period = (0, 2 * size - 2) if align_corners else (-0.5, 2 * size)
        phase = elementwise("FMOD", elementwise("ABS", position - edge), period)
        position = minimum(phase, period - phase) + edge
    return minimum(maximum(position, 0), size - 1)


def _cubic(distance: Tensor) -> Tensor:
    """Keys's kernel with a = -0.75."""
    near = (1.25 * distance - 2.25) * distance * distance + 1
    return where(distance <= 1, near, -0.75 * (((distance - 5) * distance + 8) * distance - 4))


def _taps(
    coordinate: Tensor, size: int, interpolation: Interpolation, padding: Padding, align_corners: bool
) -> tuple[Tensor, Tensor]:
    """Along one axis, the positions to read and their weights, in a last dimension that was 1."""
    position = (coordinate + 1) * ((size - 1) / 2) if align_corners else (coordinate + 1) * (size / 2) - 0.5
    if interpolation is Interpolation.CUBIC:  # here padding applies to each tap, not to the point
        taps = elementwise("FLOOR", position) + constant(np.arange(-1, 3), FP32)
        return _bring_inside(taps, size, padding, align_corners), _cubic(elementwise("ABS", taps - position))
    position = _bring_inside(position, size, padding, align_corners)
    if interpolation is Interpolation.NEAREST:
        return elementwise("ROUND", position), full((1,), 1, FP32)
    taps = elementwise("FLOOR", position) + constant(np.arange(2), FP32)
    return taps, 1 - elementwise("ABS", taps - position)


@lowering("aten::grid_sampler_2d.out", "aten::grid_sampler_3d.out")
def _grid_sampler(
    call: Call, x: Tensor, grid: Tensor, interpolation: int, padding: int, align_corners: bool
) -> Tensor:
    batch, channels, *sizes = x.shape
    modes = Interpolation(interpolation), Padding(padding)
    # A point's taps along each axis get a dimension of their own, and broadcasting combines them.
    points = grid.to(FP32).reshape(batch, -1, *[1] * (len(sizes) - 1), len(sizes))
    index, weight, is_inside = full((), 0, INT32), full((), 1, FP32), full((), True, BOOLEAN)
    for axis, size in enumerate(sizes):
        coordinate = points.window(-1, len(sizes) - 1 - axis, 1)  # the grid lists the last axis first
        taps, shares = (
            each.with_rank(points.rank).move_axis(-1, 2 + axis)
            for each in _taps(coordinate, size, *modes, align_corners)
        )
        index, weight = index * size + taps.to(INT32), weight * shares
        is_inside &= (taps >= 0) & (taps < size)
    pixels = x.reshape(batch, channels, -1).permute(0, 2, 1)
    values = gather_rows(pixels, index.reshape(batch, -1)).reshape(*index.shape, channels).to(FP32)
    terms = where(is_inside.unsqueeze(-1), values, 0) * weight.unsqueeze(-1)
    sums = terms.reshape(*points.shape[:2], -1, channels).reduce("REDUCE_SUM", 2)
    return sums.reshape(*grid.shape[:-1], channels).move_axis(-1, 1)
