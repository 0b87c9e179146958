"""Look-ups in tables of vectors."""

import math

from vgfserve.compiler.aten.ordering import owners, scan
from vgfserve.compiler.aten.registry import Call, lowering
from vgfserve.compiler.aten.rows import checked_index, counting, gather_rows
from vgfserve.compiler.aten.tensor import Tensor, elementwise, full, maximum, minimum, where
from vgfserve.compiler.element_types import FP32, INT32, INT64

_SUM, _MEAN, _MAX = range(3)


@lowering("aten::embedding.out")
def _embedding(
    call: Call, table: Tensor, indices: Tensor, padding_index: int, scales_gradient: bool, sparse: bool
) -> Tensor:
    rows, width = table.shape
    index = checked_index(call, indices, rows).reshape(1, -1)
    return gather_rows(table.unsqueeze(0), index).reshape(*indices.shape, width)


class _Bags:
    """Ranges of a list of indices. The last one runs to the list's end, whatever the offset after it."""

    def __init__(self, call: Call, offsets: Tensor, count: int, length: int) -> None:
        offsets = offsets.to(INT64).reshape(1, -1)
        least = offsets.window(1, -1, offsets.size, 0)
        greatest = where(counting(offsets.size) > 0, full((), length, INT64), 0)
        call.check(
            (offsets < least) | (offsets > greatest), f"the offsets must rise from 0 to at most {length}"
        )
        edges = minimum(maximum(offsets, 0), length).to(INT32)
        self.starts = edges.window(1, 0, count)
        self.ends = self.starts.window(1, 1, count, length)
        self.given_ends = edges.window(1, 1, count, length)
        self.owners = owners(self.starts, self.ends, length)

    def at(self, ends: Tensor, running: Tensor) -> Tensor:
        """What a scan of [1, length, C] has reached at the end of each bag, or 0 for an empty one."""
        return where((ends > self.starts).unsqueeze(-1), gather_rows(running, ends - 1), 0)

    def sums(self, x: Tensor, ends: Tensor) -> Tensor:
        return self.at(ends, scan(x, Tensor.__add__, segments=self.owners))


@lowering("aten::_embedding_bag.out", "aten::_embedding_bag_forward_only.out")
def _embedding_bag(
    call: Call,
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scales_gradient: bool,
    mode: int,
    sparse: bool,
    weights: Tensor | None,
    includes_last_offset: bool,
    padding_index: int,
) -> list[Tensor | None]:
    """The other three results are for the backward pass, and PyTorch fills them in differently by device."""
    if mode not in (_SUM, _MEAN, _MAX):
        raise ValueError(f"there is no mode {mode}")
    shape = (offsets.size - includes_last_offset, table.shape[1])
    if not indices.size:
        return [full(shape, 0, table.dtype), None, None, None]
    bags = _Bags(call, offsets, shape[0], indices.size)
    index = checked_index(call, indices, table.shape[0]).reshape(1, -1)
    vectors = gather_rows(table.unsqueeze(0), index).to(FP32)
    if weights is not None:
        vectors *= weights.to(FP32).reshape(1, -1, 1)
    counts = (bags.ends - bags.starts).unsqueeze(-1)
    if padding_index >= 0:
        is_padding = index.equals(min(padding_index, table.shape[0])).unsqueeze(-1)
        vectors = where(is_padding, -math.inf if mode == _MAX else 0, vectors)
        counts = bags.sums((~is_padding).to(INT32), bags.ends)
    if mode == _MAX:
        result = where(counts > 0, bags.at(bags.ends, scan(vectors, maximum, segments=bags.owners)), 0)
    else:
        # If the last offset falls short of the list's end, only these sums stop there, as on PyTorch's CPU.
        result = bags.sums(vectors, bags.given_ends if padding_index < 0 else bags.ends)
    if mode == _MEAN:
        result = elementwise("DIVIDE", result, maximum(counts, 1).to(FP32))
    return [result.reshape(*shape), None, None, None]
