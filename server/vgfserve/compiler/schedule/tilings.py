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


class Knobs(NamedTuple):
    """A tiling of any path, as the cost model and its timings know it."""

    m: int  # the tile
    n: int
    k: int
    threads: int
    down: int = 1  # how many parts of the workgroup share the tile along m, n and k
    across: int = 1
    deep: int = 1
    buffers: int = 1
    ahead: int = 1


@dataclass(frozen=True)
class Tiling(Schedule):
    """For weights that are laid out for matrices."""


@dataclass(frozen=True)
class MatrixSchedule(Tiling):
    """A workgroup is a grid of subgroups, each of which multiplies a grid of fragments at every step.

    Subgroups along k split the depth, which is how small, deep layers fill a large device.
    """

    path: ClassVar[str] = "cooperative-matrix"

    shape: MatrixShape
    subgroups: Triple
    fragments: Triple
    buffers: int = 1  # in shared memory; with two, a step needs only one barrier
    ahead: int = 1  # steps whose loads are in flight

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
        """A step of each buffer. An odd number of chunks puts a fragment's rows in different banks."""
        return (self.buffers * self.chunks | 1) * WIDEST_ACCESS

    @property
    def operand_bytes(self) -> int:
        return (self.tile.m + self.tile.n) * self.row_bytes

    @property
    def result_row_bytes(self) -> int:
        """Four rows of a fragment are stored at once, 32 bytes of each, and must lie in different banks."""
        return (self.tile.n // 8 | 1) * 32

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
        return max(
            n for n in range(1, self.shared_bytes // self.result_bytes + 1) if self.fragments.m % n == 0
        )

    def __str__(self) -> str:
        layout = "tile {}x{}x{}, subgroups {}x{}x{}".format(*self.tile, *self.subgroups)
        return f"{layout}, buffers {self.buffers}, ahead {self.ahead}"


@dataclass(frozen=True)
class FewRowsSchedule(Tiling):
    """A team of threads shares the depth of rows x columns sums."""

    path: ClassVar[str] = "few-rows"

    rows: int
    columns: int
    team: int
    threads: int  # in a workgroup

    @staticmethod
    def chunk(channels: int) -> int:
        """How many elements along the depth a thread loads at once."""
        return math.gcd(channels, WIDEST_ACCESS // 2)

    def __str__(self) -> str:
        return f"{self.rows}x{self.columns} for each {self.team} of {self.threads} threads"
