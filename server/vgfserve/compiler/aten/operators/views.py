"""Operators that only move elements, to places that their arguments fix."""

import math
from collections.abc import Sequence
from itertools import accumulate

from vgfserve.compiler import build
from vgfserve.compiler.aten.promotion import convert
from vgfserve.compiler.aten.registry import Call, lowering
from vgfserve.compiler.aten.rows import as_rows, counting, scatter_rows
from vgfserve.compiler.aten.tensor import Tensor, concatenate, where
from vgfserve.compiler.ir import Node


@lowering("aten::alias_copy.out", "aten::detach_copy.out", "aten::lift_fresh_copy.out")
def _alias(call: Call, x: Tensor) -> Tensor:
    return x


@lowering("aten::view_copy.out")
def _view(call: Call, x: Tensor, size: Sequence[int]) -> Tensor:
    return x.reshape(*size)


@lowering("aten::unsqueeze_copy.out")
def _unsqueeze(call: Call, x: Tensor, dim: int) -> Tensor:
    return x.unsqueeze(dim)


@lowering("aten::squeeze_copy.dim_out", "aten::squeeze_copy.dims_out")
def _squeeze(call: Call, x: Tensor, dims: int | Sequence[int]) -> Tensor:
    axes = set(map(x.axis, [dims] if isinstance(dims, int) else dims))
    return x.reshape(*(size for axis, size in enumerate(x.shape) if size != 1 or axis not in axes))


@lowering("aten::permute_copy.out")
def _permute(call: Call, x: Tensor, dims: Sequence[int]) -> Tensor:
    return x.permute(*dims)


@lowering("aten::transpose_copy.int_out")
def _transpose(call: Call, x: Tensor, dim0: int, dim1: int) -> Tensor:
    swapped = {x.axis(dim0): dim1, x.axis(dim1): dim0}
    return x.permute(*(swapped.get(axis, axis) for axis in range(x.rank)))


@lowering("aten::t_copy.out")
def _t(call: Call, x: Tensor) -> Tensor:
    return _transpose(call, x, 0, -1)


@lowering("aten::expand_copy.out")
def _expand(call: Call, x: Tensor, size: Sequence[int], implicit: bool) -> Tensor:
    return x.expand(*call.result.shape)


@lowering("aten::repeat.out")
def _repeat(call: Call, x: Tensor, repeats: Sequence[int]) -> Tensor:
    x = x.with_rank(len(repeats))
    shape = tuple(size * count for size, count in zip(x.shape, repeats, strict=True))
    return Tensor(build.tile(x.node, shape or (1,)), shape)


@lowering("aten::slice_copy.Tensor_out")
def _slice(call: Call, x: Tensor, dim: int, start: int | None, end: int | None, step: int) -> Tensor:
    axis = x.axis(dim)
    chosen = range(x.shape[axis])[start:end:step]
    if step == 1 or len(chosen) == 1:
        return x.window(axis, chosen.start, len(chosen))
    sizes, steps = build.with_size(x.shape, axis, len(chosen)), _dense_steps(x)
    return _as_strided(
        call, x, sizes, build.with_size(steps, axis, steps[axis] * step), steps[axis] * chosen.start
    )


@lowering("aten::narrow_copy.out")
def _narrow(call: Call, x: Tensor, dim: int, start: int, length: int) -> Tensor:
    chosen = range(x.shape[dim])[start:][:length]
    return x.window(dim, chosen.start, len(chosen))


@lowering("aten::select_copy.int_out")
def _select(call: Call, x: Tensor, dim: int, index: int) -> Tensor:
    return _squeeze(call, x.window(dim, range(x.shape[dim])[index], 1), dim)


@lowering("aten::split_with_sizes_copy.out")
def _split_with_sizes(call: Call, x: Tensor, sizes: Sequence[int], dim: int) -> list[Tensor]:
    return [
        _narrow(call, x, dim, end - size, size) for size, end in zip(sizes, accumulate(sizes), strict=True)
    ]


@lowering("aten::split_copy.Tensor_out")
def _split(call: Call, x: Tensor, size: int, dim: int) -> list[Tensor]:
    return _split_with_sizes(call, x, [size] * len(call.results), dim)


@lowering("aten::unbind_copy.int_out")
def _unbind(call: Call, x: Tensor, dim: int) -> list[Tensor]:
    return [_select(call, x, dim, index) for index in range(len(call.results))]


@lowering("aten::cat.out")
def _cat(call: Call, parts: Sequence[Tensor], dim: int) -> Tensor:
    return concatenate([convert(part, call.result.dtype) for part in parts], dim)


@lowering("aten::stack.out")
def _stack(call: Call, parts: Sequence[Tensor], dim: int) -> Tensor:
    return _cat(call, [part.unsqueeze(dim) for part in parts], dim)


@lowering("aten::flip.out")
def _flip(call: Call, x: Tensor, dims: Sequence[int]) -> Tensor:
    for axis in set(map(x.axis, dims)):
        x = Tensor(build.reverse(x.node, axis), x.shape)
    return x


@lowering("aten::roll.out")
def _roll(call: Call, x: Tensor, shifts: Sequence[int], dims: Sequence[int]) -> Tensor:
    if not (dims and x.rank):
        return _roll(call, x.reshape(-1), shifts, [0]).reshape(*x.shape)
    totals = [0] * x.rank
    for shift, dim in zip(shifts, dims, strict=True):
        totals[dim] += shift
    for axis, size in enumerate(x.shape):
        moved = totals[axis] % size
        x = concatenate([x.window(axis, size - moved, moved), x.window(axis, 0, size - moved)], axis)
    return x


@lowering("aten::as_strided_copy.out")
def _as_strided(
    call: Call, x: Tensor, sizes: Sequence[int], steps: Sequence[int], first: int | None
) -> Tensor:
    shape = tuple(sizes)
    if not x.size:
        raise ValueError(f"{x} has no elements to show")
    # The step of a dimension of size 1 is never taken, and may be any number.
    taken = tuple(step if size > 1 else 0 for size, step in zip(shape, steps, strict=True))
    attributes = {"size": shape or (1,), "steps": taken or (0,), "first": first or 0}
    return Tensor(Node("STRIDED", x.dtype, shape or (1,), (x.reshape(-1).node,), attributes), shape)


def _dense_steps(x: Tensor) -> tuple[int, ...]:
    return tuple(math.prod(x.shape[axis + 1 :]) for axis in range(x.rank))


@lowering("aten::diagonal_copy.out")
def _diagonal(call: Call, x: Tensor, offset: int, dim1: int, dim2: int) -> Tensor:
    dense, axes = _dense_steps(x), (x.axis(dim1), x.axis(dim2))
    steps = [step for axis, step in enumerate(dense) if axis not in axes] + [dense[dim1] + dense[dim2]]
    return _as_strided(call, x, call.result.shape, steps, abs(offset) * dense[dim2 if offset > 0 else dim1])


@lowering("aten::unfold_copy.out")
def _unfold(call: Call, x: Tensor, dim: int, size: int, step: int) -> Tensor:
    if not x.rank:
        return x.reshape(size)
    dense = _dense_steps(x)
    return _as_strided(
        call, x, call.result.shape, [*build.with_size(dense, dim, dense[dim] * step), dense[dim]], 0
    )


@lowering("aten::pixel_shuffle.out")
def _pixel_shuffle(call: Call, x: Tensor, factor: int) -> Tensor:
    *others, channels, height, width = x.shape
    blocks = x.reshape(-1, factor, factor, height, width).permute(0, 3, 1, 4, 2)
    return blocks.reshape(*others, channels // factor**2, height * factor, width * factor)


@lowering("aten::pixel_unshuffle.out")
def _pixel_unshuffle(call: Call, x: Tensor, factor: int) -> Tensor:
    *others, channels, height, width = x.shape
    blocks = x.reshape(-1, height // factor, factor, width // factor, factor).permute(0, 2, 4, 1, 3)
    return blocks.reshape(*others, channels * factor**2, height // factor, width // factor)


@lowering("aten::tril.out")
def _tril(call: Call, x: Tensor, diagonal: int) -> Tensor:
    return where(_is_above(x, diagonal), 0, x)


@lowering("aten::triu.out")
def _triu(call: Call, x: Tensor, diagonal: int) -> Tensor:
    return where(_is_above(x, diagonal - 1), x, 0)


def _is_above(x: Tensor, diagonal: int) -> Tensor:
    rows, columns = x.shape[-2:]
    return counting(columns) - counting(rows).reshape(-1, 1) > min(max(diagonal, -rows), columns)


@lowering("aten::slice_scatter.out")
def _slice_scatter(
    call: Call, x: Tensor, source: Tensor, dim: int, start: int | None, end: int | None, step: int
) -> Tensor:
    axis, source = x.axis(dim), convert(source, x.dtype)
    chosen = range(x.shape[axis])[start:end:step]
    if not chosen:
        return x
    # A concatenation fuses with its readers, but only a scatter can update state in place.
    if (step > 1 or _is_state(x.node)) and len(chosen) < x.shape[axis]:
        index = counting(len(chosen)) * min(step, x.shape[axis]) + chosen.start
        return scatter_rows(as_rows(x, axis), index.unsqueeze(0), as_rows(source, axis)).reshape(*x.shape)
    after = x.window(axis, chosen[-1] + 1, x.shape[axis] - chosen[-1] - 1)
    return concatenate([x.window(axis, 0, chosen.start), source, after], axis)


@lowering("aten::select_scatter.out")
def _select_scatter(call: Call, x: Tensor, source: Tensor, dim: int, index: int) -> Tensor:
    start = range(x.shape[dim])[index]
    return _slice_scatter(call, x, source.unsqueeze(dim), dim, start, start + 1, 1)


def _is_state(node: Node) -> bool:
    """Perhaps after other writes."""
    while node.operator in ("RESHAPE", "SCATTER"):
        node = node.inputs[0]
    return node.operator == "STATE"
