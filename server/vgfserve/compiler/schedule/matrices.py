"""Schedules contractions on cooperative matrices that subgroups hold."""

import functools
import itertools
import math
from collections.abc import Iterator

from vgfserve.compiler.build import divide_up
from vgfserve.compiler.groups import Group
from vgfserve.compiler.schedule.costs import REGISTERS
from vgfserve.compiler.schedule.estimated import Menu, PathScheduler
from vgfserve.compiler.schedule.tilings import Knobs, MatrixSchedule, Triple
from vgfserve.compiler.target import WIDEST_ACCESS, MatrixShape, Target

_PIPELINES = (1, 1), (1, 2), (2, 2)  # buffers, and steps ahead
_MAX_SUBGROUPS = 16
# Of a thread. A chunk takes four registers, and fragments and addresses take the others.
_MAX_SUMS, _MAX_STAGED_CHUNKS, _MAX_LOADS_IN_FLIGHT = 128, 12, 16
_OTHER_REGISTERS = 32
_MAX_EMULATED_FRAGMENTS = 2  # a CPU driver unrolls each multiplication, and takes minutes to build many


class MatrixScheduler(PathScheduler[MatrixSchedule]):
    kind = MatrixSchedule
    path = MatrixSchedule.path

    def __init__(self, group: Group, target: Target) -> None:
        super().__init__(group, target)
        shape = target.matrix_shape(self.product.x.dtype.name)
        assert shape is not None
        self._shape = shape

    def knobs(self, tiling: MatrixSchedule) -> Knobs:
        return _knobs(tiling, self.target)

    def menu(self) -> Menu[MatrixSchedule]:
        """Without tiles that would be half empty."""
        product, shape, menu = self.product, self._shape, _whole_menu(self._shape, self.target)
        knobs = menu.columns()
        is_kept = (knobs["m"] == shape.m) | (knobs["m"] < 2 * product.rows)
        is_kept &= (knobs["n"] == shape.n) | (knobs["n"] < 2 * product.columns)
        is_kept &= (knobs["k"] * product.x.dtype.size <= 2 * WIDEST_ACCESS) | (knobs["k"] < 2 * product.depth)
        is_kept &= (knobs["k"] < product.depth) | (knobs["buffers"] * knobs["ahead"] == 1)
        in_budget = is_kept & (product.depth / knobs["k"] + 1 < (self.target.loop_budget or math.inf))
        return menu.only(in_budget if in_budget.any() else is_kept)

    def _proposals(self) -> Iterator[MatrixSchedule]:
        yield from self.menu().tilings

    def _faults(self, schedule: MatrixSchedule) -> Iterator[str]:
        if schedule.shape not in self.target.matrix_shapes or schedule.shape.operand != self._shape.operand:
            yield f"the device cannot multiply its {self._shape.operand} operands as {schedule.shape}"
        if schedule.tile.k * schedule.element_bytes % WIDEST_ACCESS:
            yield f"a step along the depth must be a multiple of {WIDEST_ACCESS} bytes"
        if schedule.buffers > 2:
            yield "'buffers' must be 1 or 2"
        threads = math.prod(schedule.subgroups) * self.target.subgroup_size
        yield from self._workgroup_faults(threads, schedule.shared_bytes)


def _knobs(tiling: MatrixSchedule, target: Target) -> Knobs:
    threads = math.prod(tiling.subgroups) * target.subgroup_size
    return Knobs(*tiling.tile, threads, *tiling.subgroups, tiling.buffers, tiling.ahead)


@functools.lru_cache(maxsize=8)
def _whole_menu(shape: MatrixShape, target: Target) -> Menu[MatrixSchedule]:
    tilings = list(_tilings(shape, target))
    return Menu.of(tilings, [_knobs(tiling, target) for tiling in tilings])


def _tilings(shape: MatrixShape, target: Target) -> Iterator[MatrixSchedule]:
    most = min(_MAX_SUBGROUPS, target.max_workgroup_size // target.subgroup_size)
    grids = itertools.starmap(Triple, itertools.product((1, 2, 4, 8), (1, 2, 4), (1, 2, 4, 8, 16)))
    for subgroups in (grid for grid in grids if math.prod(grid) <= most):
        for rows, columns, (buffers, ahead) in itertools.product((1, 2, 3, 4), (1, 2, 3, 4), _PIPELINES):
            for depth in (1, 2, 3, 4, 6, 8):
                tiling = MatrixSchedule(shape, subgroups, Triple(rows, columns, depth), buffers, ahead)
                if not _fits(tiling, target):
                    break
                if tiling.tile.k * tiling.element_bytes % WIDEST_ACCESS == 0:
                    yield tiling


def _fits(tiling: MatrixSchedule, target: Target) -> bool:
    """Into shared memory, and into registers without spilling."""
    tile, threads = tiling.tile, math.prod(tiling.subgroups) * target.subgroup_size
    sums = tile.m * tile.n * tiling.subgroups.k // threads
    staged = sum(divide_up(side * tiling.chunks, threads) for side in tile[:2])
    registers = _OTHER_REGISTERS + sums + 4 * staged * tiling.ahead
    return (
        tiling.shared_bytes <= target.max_shared_bytes
        and not (target.is_cpu and math.prod(tiling.fragments) > _MAX_EMULATED_FRAGMENTS)
        and staged <= _MAX_STAGED_CHUNKS
        and staged * tiling.ahead <= _MAX_LOADS_IN_FLIGHT
        and sums <= _MAX_SUMS
        and registers <= min(target.matrix_registers - 1, REGISTERS // threads)
    )
