"""Operators that choose elements by their rank."""

import math

from vgfserve.compiler.aten.ordering import argsort
from vgfserve.compiler.aten.registry import Call, lowering
from vgfserve.compiler.aten.rows import as_lines, from_lines, gather_lines
from vgfserve.compiler.aten.tensor import Tensor, full, where


@lowering("aten::topk.values")
def _top(call: Call, x: Tensor, count: int, dim: int, largest: bool, is_sorted: bool) -> list[Tensor]:
    """PyTorch leaves the order of equal values open. Here the earlier comes first."""
    lines = as_lines(x, dim)
    if not 0 < count <= lines.shape[1]:
        raise ValueError(f"{x} has no {count} elements along dimension {dim}")
    positions = argsort(lines, count, descending=largest)
    return [from_lines(each, x, dim) for each in (gather_lines(lines, positions), positions)]


@lowering("aten::sort.values")
def _sort(call: Call, x: Tensor, dim: int, descending: bool) -> list[Tensor]:
    return _top(call, x, x.with_rank(1).shape[dim], dim, descending, True)


@lowering("aten::sort.values_stable")
def _stable_sort(call: Call, x: Tensor, stable: bool | None, dim: int, descending: bool) -> list[Tensor]:
    return _sort(call, x, dim, descending)


@lowering("aten::median.dim_values")
def _median(call: Call, x: Tensor, dim: int, keepdim: bool) -> list[Tensor]:
    """The lower of two middle values; or the first NaN, if there is any."""
    lines = as_lines(x, dim)
    middle = (lines.shape[1] - 1) // 2
    position = argsort(lines, middle + 1).window(1, middle, 1)
    if x.dtype.is_float:
        greatest = lines.reduce("REDUCE_MAX", 1)
        position = where(greatest.equals(greatest), position, lines.reduce("REDUCE_ARGMAX", 1))
    return [each.reshape(*call.result.shape) for each in (gather_lines(lines, position), position)]


@lowering("aten::median.out")
def _median_of_all(call: Call, x: Tensor) -> Tensor:
    if not x.size:
        return full((), math.nan if x.dtype.is_float else 0, x.dtype)
    return _median(call, x.reshape(-1), 0, False)[0]
