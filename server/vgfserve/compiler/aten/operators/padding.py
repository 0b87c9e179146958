"""Padding. Its list has a pair for each dimension from the last, and a negative amount crops."""

from collections.abc import Callable, Sequence

import numpy as np

from vgfserve.compiler.aten.registry import Call, lowering
from vgfserve.compiler.aten.tensor import Scalar, Tensor, constant
from vgfserve.compiler.aten.windows import Table, count_to, take
from vgfserve.compiler.element_types import INT32


def _pairs(padding: Sequence[int]) -> list[tuple[int, int, int]]:
    """Each dimension that changes, and the amounts before and after it."""
    pairs = enumerate(zip(padding[::2], padding[1::2], strict=True))
    return [(~number, before, after) for number, (before, after) in pairs if before or after]


def _pad_from_inside(x: Tensor, padding: Sequence[int], source: Callable[[Table, int], Table]) -> Tensor:
    """`source` takes positions, some of them outside, and the last one inside."""
    for dim, before, after in _pairs(padding):
        positions = count_to(before + x.shape[dim] + after) - before
        x = take(x, dim, constant(source(positions, x.shape[dim] - 1), INT32))
    return x


@lowering("aten::constant_pad_nd.out")
def _constant_pad(call: Call, x: Tensor, padding: Sequence[int], value: Scalar) -> Tensor:
    for dim, before, after in _pairs(padding):
        x = x.window(dim, -before, before + x.shape[dim] + after, value)
    return x


@lowering("aten::reflection_pad1d.out", "aten::reflection_pad2d.out", "aten::reflection_pad3d.out")
def _reflection_pad(call: Call, x: Tensor, padding: Sequence[int]) -> Tensor:
    return _pad_from_inside(x, padding, lambda positions, last: last - np.abs(last - np.abs(positions)))


@lowering("aten::replication_pad1d.out", "aten::replication_pad2d.out", "aten::replication_pad3d.out")
def _replication_pad(call: Call, x: Tensor, padding: Sequence[int]) -> Tensor:
    return _pad_from_inside(x, padding, lambda positions, last: positions.clip(0, last))
