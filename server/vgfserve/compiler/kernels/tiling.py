"""Chooses how a cooperative-matrix kernel tiles its product, from the shapes and the device alone."""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from vgfserve.compiler.build import divide_up
from vgfserve.compiler.target import WIDEST_ACCESS, MatrixShape, Target

EPILOGUE_LANES = 4
_REGISTERS, _SHARED_BYTES = 65_536, 200_000  # of a multiprocessor; Vulkan does not report them
_MAX_SUBGROUPS = 16
_MAX_ACCUMULATORS = 64  # registers a thread
_MAX_STAGED_CHUNKS = 8  # a thread, each four registers
_MAX_EMULATED_FRAGMENTS = 2  # a CPU driver unrolls each multiplication, and takes minutes to build many


class Sizes(NamedTuple):
    groups: int
    rows: int
    columns: int
    depth: int


class Triple(NamedTuple):
    m: int
    n: int
    k: int


@dataclass(frozen=True)
class Tiling:
    """A workgroup is a grid of subgroups, each of which multiplies a grid of fragments at every step.

    Subgroups along k split the depth, which is how small, deep layers fill a large device.
    """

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

    def __str__(self) -> str:
        return "tile {}x{}x{}, subgroups {}x{}x{}".format(*self.tile, *self.subgroups)


def candidates(sizes: Sizes, shape: MatrixShape, target: Target) -> Iterator[Tiling]:
    most = min(_MAX_SUBGROUPS, target.max_workgroup_size // target.subgroup_size)
    for m, n, k in itertools.product((1, 2, 4, 8), (1, 2, 4), (1, 2, 4, 8, 16)):
        if m * n * k > most:
            continue
        for rows, columns in itertools.product((1, 2, 4), (1, 2, 3, 4)):
            too_tall = m * rows > 1 and m * rows * shape.m >= 2 * sizes.rows
            too_wide = n * columns > 1 and n * columns * shape.n >= 2 * sizes.columns
            registers = rows * columns * shape.m * shape.n // target.subgroup_size
            if too_tall or too_wide or registers > _MAX_ACCUMULATORS:
                continue
            for depth in (1, 2, 3, 4, 5, 6, 8, 9):
                tiling = Tiling(shape, Triple(m, n, k), Triple(rows, columns, depth))
                if _fits(tiling, sizes, target):
                    yield tiling


def _staged_chunks(tiling: Tiling, threads: int) -> list[int]:
    """How many chunks of patches, and of weights, a thread copies at each step."""
    return [divide_up(rows * tiling.chunks, threads) for rows in tiling.tile[:2]]


def _fits(tiling: Tiling, sizes: Sizes, target: Target) -> bool:
    step_bytes = tiling.tile.k * tiling.element_bytes
    threads = math.prod(tiling.subgroups) * target.subgroup_size
    return (
        step_bytes % WIDEST_ACCESS == 0
        and not (target.is_cpu and math.prod(tiling.fragments) > _MAX_EMULATED_FRAGMENTS)
        and (step_bytes <= 2 * WIDEST_ACCESS or tiling.tile.k < 2 * sizes.depth)
        and tiling.shared_bytes <= target.max_shared_bytes
        and sum(_staged_chunks(tiling, threads)) <= _MAX_STAGED_CHUNKS
    )


def estimate_cycles(tiling: Tiling, sizes: Sizes, target: Target) -> float:
    """A multiprocessor does its workgroups' work in turn, and hides the waiting of those that fit at once.

    The coefficients are a fit to timings of random tilings; docs/performance.md has the method.
    """
    tile, fragments = tiling.tile, tiling.fragments
    subgroups = math.prod(tiling.subgroups)
    threads = subgroups * target.subgroup_size
    workgroups = sizes.groups * divide_up(sizes.rows, tile.m) * divide_up(sizes.columns, tile.n)
    steps = divide_up(sizes.depth, tile.k)
    patches, weights = _staged_chunks(tiling, threads)
    products, results = fragments.m * fragments.n, tile.m * tile.n

    step_work = (
        7.4 * patches + 3.9 * weights + fragments.k * (2.4 * (fragments.m + fragments.n) + 3.1 * products)
    )
    # A thread whose columns change from row to row loads their constants again.
    changes_columns = threads % (tile.n // EPILOGUE_LANES) != 0
    result_work = 0.14 + 0.066 * tiling.subgroups.k + 0.084 * changes_columns
    work = steps * subgroups * step_work + results * result_work
    waiting = 470 + steps * (270 + 36 * (patches + weights)) + 50 * results / threads

    registers = threads * (32 + 3 * products + 17 * (patches + weights))
    resident = min(_REGISTERS // registers, _SHARED_BYTES // tiling.shared_bytes)
    queue = divide_up(workgroups, target.multiprocessors)
    return queue * work + divide_up(queue, max(1, resident)) * waiting


@functools.lru_cache(maxsize=1024)
def choose_tiling(sizes: Sizes, shape: MatrixShape, target: Target) -> Tiling | None:
    """None if no tiling fits the device."""

    def cost(tiling: Tiling) -> tuple[bool, float]:
        over_budget = divide_up(sizes.depth, tiling.tile.k) >= (target.loop_budget or math.inf)
        return over_budget, estimate_cycles(tiling, sizes, target)

    return min(candidates(sizes, shape, target), key=cost, default=None)
