"""Reads and writes at positions that are data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from vgfserve.compiler.aten.ordering import (
    Combine,
    combine_repeats,
    combine_rows,
    owners,
    scan,
    true_before,
    write_rows,
)
from vgfserve.compiler.aten.promotion import convert
from vgfserve.compiler.aten.registry import Call, lowering, refused
from vgfserve.compiler.aten.rows import (
    NOWHERE,
    accumulator,
    as_lines,
    as_rows,
    checked_index,
    counting,
    from_lines,
    gather_lines,
    gather_rows,
    scatter_rows,
)
from vgfserve.compiler.aten.tensor import (
    Scalar,
    Tensor,
    broadcast_shapes,
    concatenate,
    elementwise,
    full,
    maximum,
    minimum,
    where,
)
from vgfserve.compiler.element_types import BOOLEAN, INT32, INT64, UINT8
from vgfserve.compiler.ir import Shape

_DEPENDS_ON_DATA = "the shape of its result depends on data"
_KEEP_THE_MASK = f"{_DEPENDS_ON_DATA}; keep the mask, and use torch.where"

refused(_KEEP_THE_MASK, "aten::nonzero.out", "aten::masked_select.out")
refused(
    "it makes a Python number of a tensor; keep the tensor, in place of .item()",
    "aten::_local_scalar_dense.",
    "aten::item.",
)


@lowering("aten::index_select.out")
def _index_select(call: Call, x: Tensor, dim: int, index: Tensor) -> Tensor:
    rows = as_rows(x, x.axis(dim))
    positions = checked_index(call, index, rows.shape[1]).reshape(1, -1)
    return gather_rows(rows, positions).reshape(*call.result.shape)


@lowering("aten::repeat_interleave.Tensor_out")
def _repeat_interleave(call: Call, repeats: Tensor, size: int | None) -> Tensor:
    if size is None:
        raise call.refuse(f"{_DEPENDS_ON_DATA}; give `output_size`")
    counts = minimum(maximum(repeats.to(INT64), -1), size + 1).reshape(1, -1)
    ends = scan(counts.unsqueeze(-1), Tensor.__add__).reshape(1, -1)
    is_wrong = (counts < 0) | ~ends.window(1, repeats.size - 1, 1).equals(size)
    call.check(is_wrong, f"the repeats must add up to {size}, and none may be negative")
    return owners((ends - counts).to(INT32), ends.to(INT32), size).reshape(size)


@dataclass(frozen=True)
class _Selection:
    """What x[indices] selects, as rows. The indexed dimensions move to the front unless they are adjacent."""

    order: tuple[int, ...]
    before: Shape
    indexed: Shape
    after: Shape

    @classmethod
    def of(cls, x: Tensor, axes: Sequence[int]) -> "_Selection":
        order, first = list(range(x.rank)), axes[0]
        if axes[-1] - first >= len(axes):
            order, first = [*axes, *(axis for axis in order if axis not in axes)], 0
        shape, end = x.permute(*order).shape, first + len(axes)
        return cls(tuple(order), shape[:first], shape[first:end], shape[end:])

    def rows(self, x: Tensor) -> Tensor:
        return as_rows(x.permute(*self.order), len(self.before), len(self.indexed))

    def restored(self, rows: Tensor) -> Tensor:
        moved = rows.reshape(*self.before, *self.indexed, *self.after)
        return moved.permute(*map(self.order.index, range(moved.rank)))

    def shape(self, index: Tensor) -> Shape:
        return (*self.before, *index.shape, *self.after)


def _by_axes(indices: Sequence[Tensor | None]) -> dict[range, Tensor]:
    """A mask covers as many dimensions as it has."""
    covered, axis = {}, 0
    for index in indices:
        if index is not None and index.dtype is UINT8:
            index = index.to(BOOLEAN)
        axes = range(axis, axis + (index.rank if index is not None and index.dtype is BOOLEAN else 1))
        axis = axes.stop
        if index is not None:
            covered[axes] = index
    return covered


def _row_numbers(positions: Sequence[tuple[Tensor, int]]) -> Tensor:
    """One index for several, each with its dimension's size. It is out of range if any of them is."""
    if len(positions) == 1:
        return positions[0][0]
    number, _ = positions[0]
    for position, size in positions[1:]:
        number = number * size + position
    outside = reduce(Tensor.__or__, ((position < 0) | (position >= size) for position, size in positions))
    return where(outside, NOWHERE, number)


@lowering("aten::index.Tensor_out")
def _index(call: Call, x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    covered = _by_axes(indices)
    if any(index.dtype is BOOLEAN for index in covered.values()):
        raise call.refuse(_KEEP_THE_MASK)
    selection = _Selection.of(x, [axes.start for axes in covered])
    sized = zip(covered.values(), selection.indexed, strict=True)
    index = _row_numbers([(checked_index(call, each, size, wraps=True), size) for each, size in sized])
    return gather_rows(selection.rows(x), index.reshape(1, -1)).reshape(*selection.shape(index))


@lowering("aten::index_put.out", "aten::index_put_.")
def _index_put(
    call: Call, x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool
) -> Tensor:
    covered, values = _by_axes(indices), convert(values, x.dtype)
    selection = _Selection.of(x, [axis for axes in covered for axis in axes])
    rows, masks = selection.rows(x), [index for index in covered.values() if index.dtype is BOOLEAN]
    # A mask acts as a list of positions, whose length must broadcast with the other indices and the values.
    lengths = [index.shape[-1:] for index in covered.values() if index.dtype is not BOOLEAN]
    values_length = values.shape[: max(0, values.rank - len(selection.after))][-1:]
    [count] = broadcast_shapes((1,), values_length, *lengths)
    if count == 1 and len(masks) > 1:
        raise call.refuse("the number of positions that its masks select depends on data; join them into one")
    if count == 1 and masks and len(covered) == 1:
        values = values.with_rank(len(selection.before) + 1 + len(selection.after))
        values = as_rows(values.expand(*selection.before, 1, *selection.after), len(selection.before))
        return selection.restored(
            where(masks[0].reshape(-1, 1), _sum(rows, values) if accumulate else values, rows)
        )

    positions = []
    for axes, index in covered.items():
        size = math.prod(x.shape[axis] for axis in axes)
        is_mask = index.dtype is BOOLEAN
        position = (
            _true_positions(call, index, count) if is_mask else checked_index(call, index, size, wraps=True)
        )
        positions.append((position, size))
    index = _row_numbers(positions)
    shape = selection.shape(index)
    # As in an assignment, the values may have further leading dimensions of size 1.
    values = values.reshape(*values.shape[-len(shape) :] if shape else ()).expand(*shape)
    index, updates = index.reshape(1, -1), as_rows(values, len(selection.before), index.rank)
    if accumulate:
        return selection.restored(combine_rows(rows, index, updates.to(accumulator(x.dtype)), Tensor.__add__))
    return selection.restored(write_rows(rows, index, updates))


def _sum(a: Tensor, b: Tensor) -> Tensor:
    return a | b if a.dtype is BOOLEAN else a + b


def _true_positions(call: Call, mask: Tensor, count: int) -> Tensor:
    """`count` of them. A count of 1 broadcasts, so any number will do: the others are then `NOWHERE`."""
    positions = counting(mask.size)
    if count == 1:
        return where(mask.reshape(-1), positions, NOWHERE)
    ranks, total = true_before(mask)
    call.check(
        ~total.equals(count), f"the mask does not select {count} positions, as the other operands need"
    )
    places = where(mask.reshape(1, -1), ranks, NOWHERE)
    return scatter_rows(full((1, count, 1), NOWHERE, INT32), places, positions.reshape(1, -1, 1)).reshape(
        count
    )


@lowering("aten::masked_scatter.out")
def _masked_scatter(call: Call, x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    mask = mask.to(BOOLEAN).expand(*call.result.shape)
    ranks, total = true_before(mask)
    call.check(total > source.size, f"the mask selects more than the source's {source.size} elements")
    return where(mask, gather_lines(source.reshape(1, source.size), ranks).reshape(*mask.shape), x)


def _cropped(x: Tensor, shape: Shape, whole: int | None = None) -> Tensor:
    """The first elements along each dimension, except for the one that stays `whole`."""
    x = x.with_rank(1)
    for axis, size in enumerate(shape or (1,)):
        if axis != whole:
            x = x.window(axis, 0, size)
    return x


@lowering("aten::gather.out")
def _gather(call: Call, x: Tensor, dim: int, index: Tensor, sparse_grad: bool) -> Tensor:
    lines = as_lines(_cropped(x, index.shape, x.axis(dim)), dim)
    return from_lines(
        gather_lines(lines, as_lines(checked_index(call, index, lines.shape[1]), dim)), index, dim
    )


class _Scatter:
    """torch.scatter's operands as rows of one element. Along the other dimensions, `index` may be shorter."""

    def __init__(self, call: Call, x: Tensor, dim: int, index: Tensor, source: Tensor) -> None:
        self._x, self._dim = x, dim
        self.rows = as_lines(x, dim).unsqueeze(-1)
        index, source = checked_index(call, index, self.rows.shape[1]), convert(source, x.dtype)
        shape = list(x.shape or (1,))
        shape[dim] = index.with_rank(1).shape[dim]
        index = index.with_rank(1)
        for axis, size in enumerate(shape):
            index = index.window(axis, 0, size, NOWHERE)
        self.index = as_lines(index, dim)
        self.updates = as_lines(_cropped(source, index.shape), dim).unsqueeze(-1)

    def restored(self, rows: Tensor) -> Tensor:
        return from_lines(rows.reshape(*rows.shape[:2]), self._x, self._dim)


@lowering("aten::scatter.src_out", "aten::scatter.value_out")
def _scatter(call: Call, x: Tensor, dim: int, index: Tensor, source: Tensor | Scalar) -> Tensor:
    if not index.size:
        return x
    source = source if isinstance(source, Tensor) else full(index.shape, source, x.dtype)
    scatter = _Scatter(call, x, dim, index, source)
    return scatter.restored(write_rows(scatter.rows, scatter.index, scatter.updates))


@lowering("aten::scatter_add.out")
def _scatter_add(call: Call, x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return _scatter_reduce(call, x, dim, index, source, "sum", True)


_COMBINATIONS: dict[str, Combine] = {
    "sum": Tensor.__add__,
    "mean": Tensor.__add__,
    "prod": Tensor.__mul__,
    "amax": maximum,
    "amin": minimum,
}


@lowering("aten::scatter_reduce.two_out")
def _scatter_reduce(
    call: Call, x: Tensor, dim: int, index: Tensor, source: Tensor, reduction: str, include_self: bool
) -> Tensor:
    if not index.size:
        return x
    scatter, combine = _Scatter(call, x, dim, index, source), _COMBINATIONS[reduction]
    updates = scatter.updates.to(accumulator(x.dtype))
    if reduction == "mean":
        updates = concatenate([updates, full(updates.shape, 1, updates.dtype)], 2)
    index, combined = combine_repeats(scatter.index, updates, combine)
    totals = combined.window(2, 0, 1)
    if include_self:
        totals = combine(gather_rows(scatter.rows, index).to(totals.dtype), totals)
    if reduction == "mean":
        totals = _mean(totals, combined.window(2, 1, 1) + include_self)
    return scatter.restored(scatter_rows(scatter.rows, index, totals.to(x.dtype)))


def _mean(total: Tensor, count: Tensor) -> Tensor:
    """Of integers, it is rounded down."""
    if total.dtype.is_float:
        return elementwise("DIVIDE", total, count)
    quotient = elementwise("INTDIV", total, count)
    return where(quotient * count > total, quotient - 1, quotient)
