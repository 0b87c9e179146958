"""Contractions on matrix hardware, as implicit GEMM.

At each step along the depth, the workgroup copies a tile of patches and one of weights to shared memory,
starts loading the next tiles into registers, and multiplies while those loads are in flight. The sums then
pass through the same shared memory, so that the epilogue sees ordinary elements and can store whole words.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterator

from vgfserve.compiler.build import divide_up
from vgfserve.compiler.element_types import INT8
from vgfserve.compiler.groups import Group
from vgfserve.compiler.kernels.context import EmittedKernel, KernelContext
from vgfserve.compiler.kernels.contraction import Contraction
from vgfserve.compiler.kernels.elements import Lanes
from vgfserve.compiler.kernels.evaluate import Evaluator
from vgfserve.compiler.kernels.index import ZERO, Index, unflatten
from vgfserve.compiler.schedule.tilings import EPILOGUE_LANES, MatrixSchedule
from vgfserve.compiler.target import WIDEST_ACCESS, Target
from vgfserve.spirv.enums import BuiltIn
from vgfserve.spirv.matrices import Matrices
from vgfserve.spirv.values import FLOAT, INT, Value, vector


def emit_cooperative(group: Group, schedule: MatrixSchedule, target: Target) -> list[EmittedKernel]:
    return [_Kernel(Contraction(group), schedule, group, target).emit()]


class _Kernel:
    def __init__(self, problem: Contraction, tiling: MatrixSchedule, group: Group, target: Target) -> None:
        self._problem, self._tiling = problem, tiling
        tile, shape = tiling.tile, tiling.shape
        grid = (problem.groups, divide_up(problem.rows, tile.m), divide_up(problem.columns, tile.n))
        subgroups = math.prod(tiling.subgroups)
        self._threads = subgroups * target.subgroup_size
        self._context = context = KernelContext(group, target, math.prod(grid), self._threads, matrices=True)
        self._builder = builder = context.builder
        self._evaluator = Evaluator(context)
        self._matrices = Matrices(builder, shape.m, shape.n, shape.k, integer=problem.x.dtype is INT8)

        self._group, row_block, column_block = unflatten(context.workgroup, grid)
        self._first_row, self._first_column = row_block * tile.m, column_block * tile.n
        subgroup = context.index(builder.built_in(BuiltIn.SUBGROUP_ID)[0], subgroups)
        self._subgroup_m, self._subgroup_n, self._subgroup_k = unflatten(subgroup, tiling.subgroups)
        self._sums = [
            [builder.variable(self._matrices.zero()) for _ in range(tiling.fragments.n)]
            for _ in range(tiling.fragments.m)
        ]

        # Fragments must start on an element of the shared array.
        self._cell = min(WIDEST_ACCESS, shape.k * tiling.element_bytes)
        self._shared = builder.shared(vector(INT, self._cell // 4), tiling.shared_bytes // self._cell)

    def emit(self) -> EmittedKernel:
        context, builder, tiling = self._context, self._builder, self._tiling
        steps = divide_up(self._problem.depth, tiling.tile.k)
        staged = [builder.variable(word) for word in self._fetch(ZERO)]
        for step in context.loop(steps):
            self._stage([word.value for word in staged])
            builder.barrier()
            if steps > 1:
                with builder.when(context.inside(step + 1, steps)):
                    following = context.index(context.value(step + 1), steps)
                    for variable, word in zip(staged, self._fetch(following), strict=True):
                        variable.value = word
            self._multiply()
            builder.barrier()
        self._write_results()
        return context.finish(tiling.path, f"{self._problem}, {tiling}")

    def _at(self, byte_offset: Index) -> Value:
        return self._context.value(byte_offset // self._cell)

    def _share(
        self, rows: int, columns: int, *, by_column: bool = False
    ) -> Iterator[tuple[Value, Index, Index]]:
        """Deals a grid out to the threads: whether this one has an item, its row and its column."""
        for first in range(0, rows * columns, self._threads):
            item = self._context.thread + first
            row, column = divmod(item, rows)[::-1] if by_column else divmod(item, columns)
            yield self._context.inside(item, rows * columns), row, column

    def _fetch(self, step: Index) -> list[Value]:
        """This thread's chunks of both tiles, as words."""
        problem, context, tiling = self._problem, self._context, self._tiling
        chunk_length = WIDEST_ACCESS // tiling.element_bytes
        words: list[Value] = []

        def fetch_tile(
            rows: int, first: Index, limit: int, run: int, read: Callable[[Index, Index, int], Lanes]
        ) -> None:
            count = math.gcd(run, chunk_length)
            for _, row, chunk in self._share(rows, tiling.chunks):
                source, start = context.clamp(first + row, limit), step * tiling.tile.k + chunk * chunk_length
                for offset in range(0, chunk_length, count):
                    words.extend(read(source, start + offset, count).words)

        read_patch = functools.partial(problem.read_patch, self._evaluator, self._group)
        fetch_tile(tiling.tile.m, self._first_row, problem.rows, problem.channels, read_patch)
        fetch_tile(
            tiling.tile.n, self._first_column, problem.columns, problem.weight.shape[-1], self._read_weights
        )
        return words

    def _read_weights(self, column: Index, start: Index, count: int) -> Lanes:
        weight = self._problem.weight
        points = [(*self._problem.weight_prefix(self._group), column, start + lane) for lane in range(count)]
        return Lanes.choose(
            self._context.inside(start, weight.shape[-1]),
            weight.dtype,
            count,
            lambda: self._evaluator.read(weight, points),
            lambda: Lanes.filled(self._builder, weight.dtype, 0, count),
        )

    def _stage(self, words: list[Value]) -> None:
        tiling, remaining = self._tiling, iter(words)
        for first_row, rows in (0, tiling.tile.m), (tiling.tile.m, tiling.tile.n):
            for has_chunk, row, chunk in self._share(rows, tiling.chunks):
                start = (row + first_row) * tiling.row_bytes + chunk * WIDEST_ACCESS
                with self._builder.when(has_chunk):
                    for offset in range(0, WIDEST_ACCESS, self._cell):
                        cell = self._builder.compose([next(remaining) for _ in range(self._cell // 4)])
                        self._shared[self._at(start + offset)] = cell

    def _multiply(self) -> None:
        tiling, matrices = self._tiling, self._matrices
        shape, fragments, stride = tiling.shape, tiling.fragments, tiling.row_bytes // self._cell
        for k in range(fragments.k):
            start = (self._subgroup_k * fragments.k + k) * shape.k * tiling.element_bytes
            columns = [
                (self._subgroup_n * fragments.n + n) * shape.n + tiling.tile.m for n in range(fragments.n)
            ]
            weights = [
                matrices.load_b(self._shared, self._at(start + c * tiling.row_bytes), stride) for c in columns
            ]
            for m, sums in enumerate(self._sums):
                row = (self._subgroup_m + m * tiling.subgroups.m) * shape.m
                patches = matrices.load_a(self._shared, self._at(start + row * tiling.row_bytes), stride)
                for total, weight in zip(sums, weights, strict=True):
                    total.value = matrices.multiply_add(patches, weight, total.value)

    def _write_results(self) -> None:
        """In as few rounds as shared memory allows, each of which covers a band of the tile's rows."""
        tiling, shape = self._tiling, self._tiling.shape
        fragments = tiling.fragments_a_round
        band = fragments * tiling.subgroups.m * shape.m
        for first in range(0, tiling.fragments.m, fragments):
            if first:
                self._builder.barrier()
            for m, sums in enumerate(self._sums[first : first + fragments]):
                row = self._subgroup_k * band + (self._subgroup_m + m * tiling.subgroups.m) * shape.m
                for n, total in enumerate(sums):
                    column = (self._subgroup_n * tiling.fragments.n + n) * shape.n
                    at = self._at(row * tiling.result_row_bytes + column * 4)
                    self._matrices.store(total.value, self._shared, at, tiling.result_row_bytes // self._cell)
            self._builder.barrier()
            self._finish_band(self._first_row + first * tiling.subgroups.m * shape.m, band)

    def _finish_band(self, first_row: Index, band: int) -> None:
        problem, tiling = self._problem, self._tiling
        type = FLOAT if problem.node.dtype.is_float else INT
        count = math.gcd(problem.columns, EPILOGUE_LANES)
        pieces = tiling.tile.n // EPILOGUE_LANES
        # Neighbouring threads store to neighbouring memory.
        for has_item, row, piece in self._share(band, pieces, by_column=problem.is_stored_by_column):
            with self._builder.when(has_item):
                column = piece * EPILOGUE_LANES
                parts = []
                for part in range(tiling.subgroups.k):
                    start = (row + part * band) * tiling.result_row_bytes + column * 4
                    cells = [
                        self._shared[self._at(start + i)] for i in range(0, 4 * EPILOGUE_LANES, self._cell)
                    ]
                    parts.append([word.bitcast(type) for cell in cells for word in cell.components()])
                totals = [functools.reduce(operator.add, lane) for lane in zip(*parts, strict=True)]
                for lane in range(0, EPILOGUE_LANES, count):
                    first = (self._first_column + column + lane) // count
                    problem.write(
                        self._context, self._group, first_row + row, first, totals[lane : lane + count]
                    )
