"""The schedules of contractions."""

import functools
import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from vgfserve.compiler.schedule.schedules import Schedule
from vgfserve.compiler.target import WIDEST_ACCESS, MatrixShape

EPILOGUE_LANES = 4  # neighbouring sums that a thread takes from a cooperative matrix


@dataclass(frozen=True)
class VectorSchedule(Schedule):
    """Each thread keeps rows x columns sums in registers. Threads along the depth split it between them."""

    path: str  # type: ignore[misc]  # "vector" or "dot-product"
    rows: int
    columns: int
    step: int  # along the depth
    row_threads: int
    column_threads: int
    depth_threads: int
    unroll: int


class Triple(NamedTuple):
    m: int
    n: int
    k: int


@dataclass(frozen=True)
class MatrixSchedule(Schedule):
    """A workgroup is a grid of subgroups, each of which multiplies a grid of fragments at every step.

    Subgroups along k split the depth, which is how small, deep layers fill a large device.
    """

    path: ClassVar[str] = "cooperative-matrix"

    shape: MatrixShape
    subgroups: Triple
    fragments: Triple

    @functools.cached_property
    def tile(self) -> Triple:
        sizes = (self.shape.m, self.shape.n, self.shape.k)
        return Triple(*map(math.prod, zip(sizes, self.subgroups, self.fragments, strict=True)))

    @property
    def element_bytes(self) -> int:
        return 1 if self.shape.operand == "int8" else 2

    @property
    def chunks(self) -> int:
        """How many of the widest loads make up one row of a step."""
        return self.tile.k * self.element_bytes // WIDEST_ACCESS

    @property
    def row_bytes(self) -> int:
        """An odd number of chunks puts the rows of a fragment in different banks."""
        return (self.chunks | 1) * WIDEST_ACCESS

    @property
    def operand_bytes(self) -> int:
        return (self.tile.m + self.tile.n) * self.row_bytes

    @property
    def result_row_bytes(self) -> int:
        return 4 * self.tile.n + WIDEST_ACCESS

    @property
    def result_bytes(self) -> int:
        """The sums of one row of fragments from every subgroup."""
        return self.subgroups.k * self.subgroups.m * self.shape.m * self.result_row_bytes

    @property
    def shared_bytes(self) -> int:
        return max(self.operand_bytes, self.result_bytes)

    @property
    def fragments_a_round(self) -> int:
        """Rows of fragments whose sums fit in shared memory at once."""
        return math.gcd(self.fragments.m, 1 << (self.shared_bytes // self.result_bytes).bit_length() - 1)

    def __str__(self) -> str:
        return "tile {}x{}x{}, subgroups {}x{}x{}".format(*self.tile, *self.subgroups)
