"""Contractions on matrix hardware, as implicit GEMM.

At each step along the depth, the workgroup copies a tile of patches and one of weights from registers to
shared memory, starts loading later tiles, and multiplies while those loads are in flight.
"""

import functools
import math
from collections.abc import Callable, Iterator
from contextlib import nullcontext

from vgfserve.compiler.build import divide_up
from vgfserve.compiler.element_types import INT8
from vgfserve.compiler.groups import Group
from vgfserve.compiler.kernels.context import EmittedKernel, KernelContext
from vgfserve.compiler.kernels.contraction import Contraction
from vgfserve.compiler.kernels.cooperative_results import Results, SharedTile
from vgfserve.compiler.kernels.elements import Lanes
from vgfserve.compiler.kernels.evaluate import Evaluator
from vgfserve.compiler.kernels.index import ZERO, Index, unflatten
from vgfserve.compiler.schedule.tilings import MatrixSchedule
from vgfserve.compiler.target import WIDEST_ACCESS, Target
from vgfserve.spirv.builder import Variable
from vgfserve.spirv.matrices import Matrices
from vgfserve.spirv.values import Value

_FEW_STEPS = 4
_SHALLOW = 256  # up to this depth, residuals load from the start; beyond it, their registers cost more
_BANK_CHUNKS = 8  # shared memory serves this many chunks at once, if they lie in different banks


def emit_cooperative(group: Group, schedule: MatrixSchedule, target: Target) -> list[EmittedKernel]:
    return [_Kernel(Contraction(group), schedule, target).emit()]


class _Kernel:
    def __init__(self, problem: Contraction, tiling: MatrixSchedule, target: Target) -> None:
        self._problem, self._tiling = problem, tiling
        tile, shape = tiling.tile, tiling.shape
        grid = (problem.groups, divide_up(problem.rows, tile.m), divide_up(problem.columns, tile.n))
        self._threads = math.prod(tiling.subgroups) * target.subgroup_size
        self._context = context = KernelContext(
            problem.group, target, math.prod(grid), self._threads, matrices=True, shuffles=True
        )
        self._builder = builder = context.builder
        self._evaluator = Evaluator(context)
        self._matrices = Matrices(builder, shape.m, shape.n, shape.k, integer=problem.x.dtype is INT8)
        self._steps = divide_up(problem.depth, tile.k)

        self._group, row_block, column_block = unflatten(context.workgroup, grid)
        self._first_row, self._first_column = row_block * tile.m, column_block * tile.n
        self._subgroup = unflatten(context.thread // target.subgroup_size, tiling.subgroups)
        self._sums = [
            [builder.variable(self._matrices.zero()) for _ in range(tiling.fragments.n)]
            for _ in range(tiling.fragments.m)
        ]
        self._shared = SharedTile(context, tiling)

    def emit(self) -> EmittedKernel:
        tiling, corner = self._tiling, (self._group, self._first_row, self._first_column)
        results = Results(self._context, self._problem, tiling, self._shared, corner)
        first = self._fetch(ZERO)
        if self._problem.depth <= _SHALLOW:
            results.start_loading(0)
        if tiling.buffers == 1 or self._steps == 1:
            self._multiply_in_turn(first)
        else:
            self._multiply_overlapped(first)
        results.write(self._matrices, self._subgroup, [[total.value for total in row] for row in self._sums])
        return self._context.finish(tiling.path, f"{self._problem}, {tiling}")

    def _multiply_in_turn(self, first: list[Value]) -> None:
        """With one buffer, copying and multiplying alternate, and other workgroups fill the gaps."""
        tiling, builder = self._tiling, self._builder
        later = [self._fetch(Index(step)) for step in range(1, min(tiling.ahead, self._steps))]
        staged = [list(map(builder.variable, words)) for words in (first, *later)]
        for step in self._context.loop(self._steps, unroll=tiling.ahead):
            registers = staged[(step % tiling.ahead).constant]
            self._stage(ZERO, [word.value for word in registers])
            builder.barrier()
            self._refill(registers, step + tiling.ahead, branch=True)
            for k in range(tiling.fragments.k):
                self._multiply(self._fragments(ZERO, k))
            builder.barrier()

    def _multiply_overlapped(self, first: list[Value]) -> None:
        """With two, a step copies the next tiles, and loads their first fragments, while it multiplies."""
        tiling, builder = self._tiling, self._builder
        steps = [min(step, self._steps - 1) for step in range(1, 1 + tiling.ahead)]
        staged = [list(map(builder.variable, self._fetch(Index(step)))) for step in steps]
        self._stage(ZERO, first)
        builder.barrier()
        carried = list(map(builder.variable, self._fragments(ZERO, 0)))
        for step in self._context.loop(self._steps, unroll=tiling.ahead):
            # The last steps move stale tiles. In a long loop, that costs less than branches would.
            registers = staged[(step % tiling.ahead).constant]
            self._stage((step + 1) % 2, [word.value for word in registers])
            self._refill(registers, step + 1 + tiling.ahead, branch=self._steps <= _FEW_STEPS)
            fragments = [each.value for each in carried]
            for k in range(1, tiling.fragments.k):
                fragments, ready = self._fragments(step % 2, k), fragments
                self._multiply(ready)
            builder.barrier()
            for variable, fragment in zip(carried, self._fragments((step + 1) % 2, 0), strict=True):
                variable.value = fragment
            self._multiply(fragments)
        builder.barrier()

    def _refill(self, registers: list[Variable], step: Index, *, branch: bool) -> None:
        """Past the last step, it skips the loads by a `branch`, or else repeats that step's."""
        context, steps = self._context, self._steps
        if step.low < steps:
            with self._builder.when(context.inside(step, steps)) if branch else nullcontext():
                step = context.index(context.value(step), steps) if branch else context.clamp(step, steps)
                for variable, word in zip(registers, self._fetch(step), strict=True):
                    variable.value = word

    def _chunks(self, rows: int) -> Iterator[tuple[Value, Index, Index]]:
        """This thread's part of a tile: whether it has a chunk, its row, and its place in the row."""
        chunks = self._tiling.chunks
        for first in range(0, rows * chunks, self._threads):
            item = self._context.thread + first
            row, chunk = divmod(item, chunks)
            if _BANK_CHUNKS % chunks == 0:  # short rows that are stored together must lie this far apart
                block, turn, place = row // _BANK_CHUNKS, *divmod(row % _BANK_CHUNKS, _BANK_CHUNKS // chunks)
                row = block * _BANK_CHUNKS + place * chunks + turn
            yield self._context.inside(item, rows * chunks), row, chunk

    def _fetch(self, step: Index) -> list[Value]:
        """This thread's chunks of both tiles, as words."""
        problem, context, tiling = self._problem, self._context, self._tiling
        chunk_length = WIDEST_ACCESS // tiling.element_bytes
        words: list[Value] = []

        def fetch_tile(
            rows: int, first: Index, limit: int, run: int, read: Callable[[Index, Index, int], Lanes]
        ) -> None:
            count = math.gcd(run, chunk_length)
            for _, row, chunk in self._chunks(rows):
                source, start = context.clamp(first + row, limit), step * tiling.tile.k + chunk * chunk_length
                for offset in range(0, chunk_length, count):
                    words.extend(read(source, start + offset, count).words)

        read_patch = functools.partial(problem.read_patch, self._evaluator, self._group)
        fetch_tile(tiling.tile.m, self._first_row, problem.rows, problem.channels, read_patch)
        read_weights = functools.partial(problem.read_weights, self._evaluator, self._group)
        fetch_tile(tiling.tile.n, self._first_column, problem.columns, problem.weight.shape[-1], read_weights)
        return words

    def _stage(self, buffer: Index, words: list[Value]) -> None:
        tiling, remaining = self._tiling, iter(words)
        for first_row, rows in (0, tiling.tile.m), (tiling.tile.m, tiling.tile.n):
            for has_chunk, row, chunk in self._chunks(rows):
                start = (row + first_row) * tiling.row_bytes + (
                    buffer * tiling.chunks + chunk
                ) * WIDEST_ACCESS
                with self._builder.when(has_chunk):
                    self._shared.write(start, [next(remaining) for _ in range(WIDEST_ACCESS // 4)])

    def _fragments(self, buffer: Index, k: int) -> list[Value]:
        """This subgroup's weights, and then its patches."""
        tiling, shared, (down, across, deep) = self._tiling, self._shared, self._subgroup
        shape, fragments, stride = tiling.shape, tiling.fragments, tiling.row_bytes // shared.cell
        start = (buffer * tiling.tile.k + (deep * fragments.k + k) * shape.k) * tiling.element_bytes
        columns = [(across * fragments.n + n) * shape.n + tiling.tile.m for n in range(fragments.n)]
        rows = [(down + m * tiling.subgroups.m) * shape.m for m in range(fragments.m)]
        return [
            load(shared.array, shared.at(start + row * tiling.row_bytes), stride)
            for load, places in ((self._matrices.load_b, columns), (self._matrices.load_a, rows))
            for row in places
        ]

    def _multiply(self, fragments: list[Value]) -> None:
        count = self._tiling.fragments.n
        for patches, sums in zip(fragments[count:], self._sums, strict=True):
            for weights, total in zip(fragments[:count], sums, strict=True):
                total.value = self._matrices.multiply_add(patches, weights, total.value)
