"""Passes cooperative matrices' sums through shared memory, so that the epilogue sees ordinary elements."""

import functools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from vgfserve.compiler.kernels.context import KernelContext
from vgfserve.compiler.kernels.contraction import Contraction
from vgfserve.compiler.kernels.index import Index, Point
from vgfserve.compiler.schedule.tilings import EPILOGUE_LANES, MatrixSchedule
from vgfserve.compiler.target import WIDEST_ACCESS
from vgfserve.spirv.matrices import Matrices
from vgfserve.spirv.values import FLOAT, INT, Value, vector


class SharedTile:
    """The workgroup's shared memory, addressed in bytes. It holds the operands, and then the sums."""

    def __init__(self, context: KernelContext, tiling: MatrixSchedule) -> None:
        self._context = context
        # Fragments must start on an element of the array.
        self.cell = min(WIDEST_ACCESS, tiling.shape.k * tiling.element_bytes)
        self.array = context.builder.shared(vector(INT, self.cell // 4), tiling.shared_bytes // self.cell)

    def at(self, offset: Index) -> Value:
        return self._context.value(offset // self.cell)

    def read(self, offset: Index, words: int) -> list[Value]:
        cells = [self.array[self.at(offset + i)] for i in range(0, 4 * words, self.cell)]
        return [word for cell in cells for word in cell.components()]

    def write(self, offset: Index, words: Sequence[Value]) -> None:
        for i in range(0, len(words), self.cell // 4):
            self.array[self.at(offset + 4 * i)] = self._context.builder.compose(words[i : i + self.cell // 4])


class _Piece(NamedTuple):
    """Neighbouring sums that one thread finishes."""

    exists: Value
    shared: Index  # in bytes
    row: Index
    column: Index


class Results:
    """Takes as few rounds as shared memory allows, each of which covers a band of the tile's rows."""

    def __init__(
        self,
        context: KernelContext,
        problem: Contraction,
        tiling: MatrixSchedule,
        shared: SharedTile,
        corner: Point,
    ) -> None:
        self._context, self._problem, self._tiling, self._shared = context, problem, tiling, shared
        self._group, self._first_row, self._first_column = corner
        self._band = tiling.fragments_a_round * tiling.subgroups.m * tiling.shape.m
        self._count = math.gcd(problem.columns, EPILOGUE_LANES)  # sums that are stored together

    def _pieces(self, round: int) -> Iterator[_Piece]:
        """Neighbouring threads store to neighbouring memory."""
        context, band, pieces = self._context, self._band, self._tiling.tile.n // EPILOGUE_LANES
        for start in range(0, band * pieces, context.builder.workgroup_size):
            item = context.thread + start
            row, piece = (
                divmod(item, band)[::-1] if self._problem.is_stored_by_column else divmod(item, pieces)
            )
            yield _Piece(
                context.inside(item, band * pieces),
                row * self._tiling.result_row_bytes + piece * EPILOGUE_LANES * 4,
                self._first_row + round * band + row,
                self._first_column + piece * EPILOGUE_LANES,
            )

    def start_loading(self, round: int) -> None:
        """Loads a round's residuals and the like, which then arrive while other work goes on."""
        for piece in self._pieces(round):
            for lane in range(0, EPILOGUE_LANES, self._count):
                column = (piece.column + lane) // self._count
                self._problem.preload(self._context, self._group, piece.row, column, self._count)

    def write(self, matrices: Matrices, subgroup: Point, sums: Sequence[Sequence[Value]]) -> None:
        tiling, shape, shared = self._tiling, self._tiling.shape, self._shared
        (down, across, deep), builder = subgroup, self._context.builder
        rounds = tiling.tile.m // self._band
        self.start_loading(0)
        for round in range(rounds):
            if round:
                builder.barrier()
            for m in range(tiling.fragments_a_round):
                row = deep * self._band + (down + m * tiling.subgroups.m) * shape.m
                for n, total in enumerate(sums[round * tiling.fragments_a_round + m]):
                    column = (across * tiling.fragments.n + n) * shape.n
                    at = shared.at(row * tiling.result_row_bytes + column * 4)
                    matrices.store(total, shared.array, at, tiling.result_row_bytes // shared.cell)
            builder.barrier()
            if round + 1 < rounds:
                self.start_loading(round + 1)
            for piece in self._pieces(round):
                with builder.when(piece.exists):
                    self._finish(piece)

    def _finish(self, piece: _Piece) -> None:
        tiling, count = self._tiling, self._count
        type = FLOAT if self._problem.node.dtype.is_float else INT
        starts = [piece.shared + i * self._band * tiling.result_row_bytes for i in range(tiling.subgroups.k)]
        parts = [[word.bitcast(type) for word in self._shared.read(at, EPILOGUE_LANES)] for at in starts]
        totals = [functools.reduce(operator.add, lane) for lane in zip(*parts, strict=True)]
        for lane in range(0, EPILOGUE_LANES, count):
            column = (piece.column + lane) // count
            self._problem.write(self._context, self._group, piece.row, column, totals[lane : lane + count])
