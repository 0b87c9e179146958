"""Schedules contractions on cooperative matrices, with a cost model of the shapes and the device alone."""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from vgfserve.compiler.build import divide_up
from vgfserve.compiler.errors import UnsupportedGraphError
from vgfserve.compiler.groups import Group
from vgfserve.compiler.schedule.product import Product
from vgfserve.compiler.schedule.scheduler import Scheduler
from vgfserve.compiler.schedule.tilings import EPILOGUE_LANES, MatrixSchedule, Triple
from vgfserve.compiler.target import WIDEST_ACCESS, MatrixShape, Target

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


class MatrixScheduler(Scheduler[MatrixSchedule]):
    kind = MatrixSchedule
    path = MatrixSchedule.path

    def __init__(self, group: Group, target: Target) -> None:
        super().__init__(group, target)
        product = Product(group)
        shape = target.matrix_shape(product.x.dtype.name)
        assert shape is not None
        self._shape = shape
        self._sizes = Sizes(product.groups, product.rows, product.columns, product.depth)

    def choose(self) -> MatrixSchedule:
        tiling = _cheapest(self._sizes, self._shape, self.target)
        if tiling is None:
            raise UnsupportedGraphError(
                f"{self.group.anchor} has no tiling within the device's limit on shared memory"
            )
        return tiling

    def _proposals(self) -> Iterator[MatrixSchedule]:
        return _tilings(self._sizes, self._shape, self.target)

    def _faults(self, schedule: MatrixSchedule) -> Iterator[str]:
        if schedule.shape not in self.target.matrix_shapes or schedule.shape.operand != self._shape.operand:
            yield f"the device cannot multiply its {self._shape.operand} operands as {schedule.shape}"
        if schedule.tile.k * schedule.element_bytes % WIDEST_ACCESS:
            yield f"a step along the depth must be a multiple of {WIDEST_ACCESS} bytes"
        threads = math.prod(schedule.subgroups) * self.target.subgroup_size
        yield from self._workgroup_faults(threads, schedule.shared_bytes)


def _tilings(sizes: Sizes, shape: MatrixShape, target: Target) -> Iterator[MatrixSchedule]:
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
                tiling = MatrixSchedule(shape, Triple(m, n, k), Triple(rows, columns, depth))
                if _fits(tiling, sizes, target):
                    yield tiling


def _staged_chunks(tiling: MatrixSchedule, threads: int) -> list[int]:
    """How many chunks of patches, and of weights, a thread copies at each step."""
    return [divide_up(rows * tiling.chunks, threads) for rows in tiling.tile[:2]]


def _fits(tiling: MatrixSchedule, sizes: Sizes, target: Target) -> bool:
    step_bytes = tiling.tile.k * tiling.element_bytes
    threads = math.prod(tiling.subgroups) * target.subgroup_size
    return (
        step_bytes % WIDEST_ACCESS == 0
        and not (target.is_cpu and math.prod(tiling.fragments) > _MAX_EMULATED_FRAGMENTS)
        and (step_bytes <= 2 * WIDEST_ACCESS or tiling.tile.k < 2 * sizes.depth)
        and tiling.shared_bytes <= target.max_shared_bytes
        and sum(_staged_chunks(tiling, threads)) <= _MAX_STAGED_CHUNKS
    )


def estimate_cycles(tiling: MatrixSchedule, sizes: Sizes, target: Target) -> float:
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
def _cheapest(sizes: Sizes, shape: MatrixShape, target: Target) -> MatrixSchedule | None:
    """None if no tiling fits the device."""

    def cost(tiling: MatrixSchedule) -> tuple[bool, float]:
        over_budget = divide_up(sizes.depth, tiling.tile.k) >= (target.loop_budget or math.inf)
        return over_budget, estimate_cycles(tiling, sizes, target)

    return min(_tilings(sizes, shape, target), key=cost, default=None)
