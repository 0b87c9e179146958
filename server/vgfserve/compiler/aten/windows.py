"""Windows along one dimension, which pools, resampling and padding read one dimension after another.

Only the ends of each window are tabulated, so the tables stay as short as the dimension itself.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vgfserve.compiler.aten.rows import accumulator, gather_rows
from vgfserve.compiler.aten.tensor import Tensor, constant, minimum, where
from vgfserve.compiler.element_types import INT32
from vgfserve.compiler.errors import InvalidGraphError, UnsupportedGraphError

Table = NDArray[Any]

_MAX_TABLE = 1 << 24  # a small file can declare a huge dimension


def check_table(entries: int) -> None:
    if entries > _MAX_TABLE:
        raise UnsupportedGraphError(
            f"a dimension needs a table of {entries} entries; the limit is {_MAX_TABLE}, so split the tensor"
        )


def count_to(size: int) -> Table:
    check_table(size)
    return np.arange(size)


def per_axis(values: Sequence[int], count: int, least: int) -> tuple[int, ...]:
    """A setting such as a stride, where one value stands for all axes."""
    if len(values) not in (1, count) or not all(least <= value < 2**31 for value in values):
        raise InvalidGraphError(f"{list(values[:9])} should be {count} sizes of at least {least}")
    return tuple(values) * (count // len(values))


def widen(x: Tensor) -> Tensor:
    return x.to(accumulator(x.dtype))


def reduce_taps(operator: str, taps: Tensor) -> Tensor:
    """Reduces the first dimension away."""
    return (taps.reduce(operator, 0) if taps.shape[0] > 1 else taps).reshape(*taps.shape[1:])


def take(x: Tensor, dim: int, positions: Tensor) -> Tensor:
    """The last dimension of `positions` replaces `dim`, and its others come first."""
    moved = x.move_axis(dim, 0)
    rows = gather_rows(moved.reshape(1, moved.shape[0], -1), positions.reshape(1, -1))
    extra = positions.rank - 1
    return rows.reshape(*positions.shape, *moved.shape[1:]).move_axis(extra, extra + x.axis(dim))


@dataclass(frozen=True, eq=False)
class Windows:
    """Window i has the positions from first[i] to last[i], `step` apart. `dim` counts from the end."""

    dim: int
    first: Table
    last: Table
    step: int = 1

    @cached_property
    def counts(self) -> Table:
        counts: Table = (self.last - self.first) // self.step + 1
        return counts

    @cached_property
    def width(self) -> int:
        return max(int(self.counts.max()), 1)

    @cached_property
    def positions(self) -> Tensor:
        """[taps, windows]. A window with fewer taps than the widest repeats its last."""
        offsets = constant(count_to(self.width)[:, None] * self.step, INT32)
        return minimum(constant(self.first, INT32) + offsets, constant(self.last, INT32))

    def align(self, table: Tensor, rank: int) -> Tensor:
        """[taps, windows], shaped to broadcast against what `read` gives, which has this rank."""
        return table.reshape(table.shape[0], *[1] * (rank + self.dim - 1), table.shape[1], *[1] * ~self.dim)

    def read(self, x: Tensor) -> Tensor:
        """The windows in place of `dim`, and their taps along a new first dimension."""
        is_whole = len(self.first) == x.shape[self.dim] and self.width == 1
        if is_whole and np.array_equal(self.first, np.arange(len(self.first))):
            return x.unsqueeze(0)
        return take(x, self.dim, self.positions)

    def read_once(self, x: Tensor) -> Tensor:
        """As `read`, with zeros in place of the repeats."""
        taps = self.read(x)
        if self.counts.min() == self.width:
            return taps
        is_own = constant(count_to(self.width)[:, None], INT32) < constant(self.counts, INT32)
        return where(self.align(is_own, taps.rank), taps, 0)

    def sums(self, x: Tensor, weights: Table | None = None) -> Tensor:
        """`weights` is [taps, windows]."""
        taps = widen(self.read_once(x))
        if weights is not None:
            taps *= self.align(constant(weights, taps.dtype), taps.rank)
        return reduce_taps("REDUCE_SUM", taps)
