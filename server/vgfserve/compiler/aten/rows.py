"""Tensors seen as [outer, length, inner], and reading or writing their rows by index."""

import math

import numpy as np

from vgfserve.compiler.aten.registry import Call
from vgfserve.compiler.aten.tensor import Tensor, full, maximum, minimum, where
from vgfserve.compiler.element_types import FP32, INT32, INT64, ElementType
from vgfserve.compiler.ir import Node, derived_constant

NOWHERE = -1  # an index whose row is not written


def as_rows(x: Tensor, axis: int, count: int = 1) -> Tensor:
    """`count` dimensions from `axis` on become the middle one."""
    parts = x.shape[:axis], x.shape[axis : axis + count], x.shape[axis + count :]
    return x.reshape(*map(math.prod, parts))


def as_lines(x: Tensor, dim: int) -> Tensor:
    """[lines, length]: one line for each position in the other dimensions."""
    x = x.with_rank(1).move_axis(dim, -1)
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def from_lines(lines: Tensor, model: Tensor, dim: int) -> Tensor:
    """Undoes `as_lines(model, dim)`. The lines may have another length."""
    if not model.rank:
        return lines.reshape()
    others = model.move_axis(dim, -1).shape[:-1]
    return lines.reshape(*others, lines.shape[1]).move_axis(-1, dim)


def counting(count: int) -> Tensor:
    """0 to count - 1, as int32. It takes no memory until the compiler has checked its budget."""
    return Tensor.of(derived_constant("count", lambda: np.arange(count, dtype=np.int32), INT32, (count,)))


def accumulator(dtype: ElementType) -> ElementType:
    """The type in which many values are combined, so that a narrow one is rounded or wrapped only once."""
    return FP32 if dtype.is_float else INT64 if dtype is INT64 else INT32


def checked_index(call: Call, index: Tensor, size: int, *, wraps: bool = False) -> Tensor:
    """As int32. One that is out of range fails its request, and becomes `NOWHERE` or `size`."""
    if not index.dtype.is_integer:
        raise ValueError(f"{index} cannot be an index")
    index = index if index.dtype is INT64 else index.to(INT32)
    least = -size if wraps else 0
    call.check((index < least) | (index >= size), f"an index is outside [{least}, {size - 1}]")
    index = minimum(maximum(index, least + NOWHERE), size).to(INT32)
    return where(index < 0, index + size, index) if wraps else index


def gather_rows(x: Tensor, index: Tensor) -> Tensor:
    """Of [N, K, C] by int32 [N or 1, W], giving [N, W, C]. An index out of range reads the nearest row."""
    shape = (x.shape[0], index.shape[1], x.shape[2])
    if not (x.size and index.size):
        return full(shape, 0, x.dtype)
    return Tensor.of(Node("GATHER", x.dtype, shape, (x.node, index.expand(*shape[:2]).node)))


def gather_lines(lines: Tensor, index: Tensor) -> Tensor:
    """Of [N, K] by int32 [N or 1, W], giving [N, W]."""
    return gather_rows(lines.unsqueeze(-1), index).reshape(lines.shape[0], index.shape[1])


def scatter_rows(x: Tensor, index: Tensor, updates: Tensor) -> Tensor:
    """Overwrites what `gather_rows` would read. Indices out of range are skipped; none may repeat."""
    if not (x.size and index.size):
        return x
    outer, count = x.shape[0], index.shape[1]
    operands = x, index.expand(outer, count), updates.expand(outer, count, x.shape[2])
    return Tensor.of(Node("SCATTER", x.dtype, x.shape, tuple(operand.node for operand in operands)))
