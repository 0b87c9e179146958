"""Attention on the matrices of subgroups, whose layout is opaque.

A subgroup has as many queries as threads. Their scores pass through shared memory, where each thread owns one
row, so the softmax needs no exchange. The workgroup shares only the tiles of keys and values, and loads the
next ones into registers while it multiplies.
"""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from vgfserve.compiler.build import divide_up, round_up
from vgfserve.compiler.element_types import FP16
from vgfserve.compiler.groups import Group
from vgfserve.compiler.ir import Node
from vgfserve.compiler.kernels.attention.common import LOWEST_PEAK, Attention, pairwise
from vgfserve.compiler.kernels.context import EmittedKernel, KernelContext
from vgfserve.compiler.kernels.elements import Lanes, round_to
from vgfserve.compiler.kernels.index import ZERO, Index
from vgfserve.compiler.schedule.attention import Sizes
from vgfserve.compiler.schedule.attention.subgroup import SubgroupSchedule
from vgfserve.compiler.target import WIDEST_ACCESS, Target
from vgfserve.spirv.enums import Op
from vgfserve.spirv.matrices import Matrices
from vgfserve.spirv.values import FLOAT, INT, Value, vector

_CELL_WORDS, _CELL_HALVES = WIDEST_ACCESS // 4, WIDEST_ACCESS // 2

_Queries = Callable[[int], list[Value]]  # from a place along the depth to each band's fragment there


class SubgroupKernel:
    def __init__(self, group: Group, schedule: SubgroupSchedule, target: Target) -> None:
        self._schedule = schedule
        self._sizes = sizes = Sizes.of(group)
        shape, blocks = schedule.shape, divide_up(sizes.rows, schedule.threads)
        self._context = context = KernelContext(
            group, target, sizes.groups * blocks, schedule.threads, matrices=True, shuffles=True
        )
        self._builder = builder = context.builder
        self._attention = Attention(context)
        self._matrices = Matrices(builder, shape.m, shape.n, shape.k, integer=False)
        self._group, block = divmod(context.workgroup, blocks)
        self._has_row = context.inside(block * schedule.threads + context.thread, sizes.rows)
        self._row = context.clamp(block * schedule.threads + context.thread, sizes.rows)
        self._depth, self._width = round_up(sizes.depth, shape.k), round_up(sizes.width, shape.n)

        # Shared memory has the threads' rows, then the keys, the values and perhaps the queries.
        # Positions in it count cells.
        self._shared = builder.shared(vector(INT, _CELL_WORDS), schedule.shared_bytes(sizes) // WIDEST_ACCESS)
        self._row_cells, self._key_cells, self._value_cells = (
            size // WIDEST_ACCESS
            for size in (schedule.row_bytes, schedule.key_bytes(sizes), schedule.value_bytes(sizes))
        )
        self._keys_at = schedule.threads * self._row_cells
        self._values_at = self._keys_at + schedule.keys * self._key_cells
        self._queries_at = self._values_at + schedule.keys * self._value_cells
        self._own_row = context.thread * self._row_cells
        first_row = context.thread // target.subgroup_size * target.subgroup_size
        self._band_rows = [first_row + row for row in range(0, target.subgroup_size, shape.m)]
        self._bands = [row * self._row_cells for row in self._band_rows]

        self._peak = builder.variable(builder.constant(FLOAT, LOWEST_PEAK))
        self._total = builder.variable(builder.constant(FLOAT, 0))
        self._sums = [
            [builder.variable(self._matrices.zero()) for _ in range(self._width // shape.n)]
            for _ in self._bands
        ]

    def emit(self) -> EmittedKernel:
        context, builder, schedule = self._context, self._builder, self._schedule
        steps = divide_up(self._sizes.keys, schedule.keys)
        staged = [builder.variable(cell) for cell in self._fetch(ZERO)]
        queries = self._hold_queries() if schedule.queries == "registers" else self._share_queries()
        for step in context.loop(steps):
            for (has_cell, _, _, _, at), cell in zip(self._tile_cells(), staged, strict=True):
                with builder.when(has_cell):
                    self._shared[context.value(at)] = cell.value
            builder.barrier()
            if steps > 1:  # past the last step, this loads nothing
                for cell, following in zip(staged, self._fetch(step + 1), strict=True):
                    cell.value = following
            self._multiply_keys(queries)
            self._matrices.barrier()
            self._weigh(step * schedule.keys)
            self._matrices.barrier()
            self._multiply_values()
            builder.barrier()
        self._write_results()
        return context.finish(schedule.path, f"{self._sizes}, {schedule}")

    def _read_cell(self, operand: Node, row: Index, exists: Value, start: Index) -> Value:
        """Part of a row of an operand, with zeros outside that."""
        context, size = self._context, operand.shape[-1]
        count = math.gcd(size, _CELL_HALVES)
        zeros = partial(Lanes.filled, self._builder, FP16, 0, count)
        parts = []
        for first in (start + offset for offset in range(0, _CELL_HALVES, count)):
            read = partial(self._attention.read, operand, self._group, [row], first, count)
            parts.append(Lanes.choose(exists & context.inside(first, size), FP16, count, read, zeros))
        return self._builder.compose(Lanes.join(parts).words)

    def _tile_cells(self) -> Iterator[tuple[Value, Node, Index, Index, Index]]:
        """This thread's cells of both tiles: whether it has each, its operand, key, start and position."""
        context, schedule = self._context, self._schedule
        for operand, size, at, stride in (
            (self._attention.keys, self._depth, self._keys_at, self._key_cells),
            (self._attention.values, self._width, self._values_at, self._value_cells),
        ):
            cells = size // _CELL_HALVES
            for first in range(0, schedule.keys * cells, schedule.threads):
                key, cell = divmod(context.thread + first, cells)
                has_cell = context.inside(key, schedule.keys)
                yield has_cell, operand, key, cell * _CELL_HALVES, key * stride + cell + at

    def _fetch(self, step: Index) -> list[Value]:
        cells = []
        for has_cell, operand, key, start, _ in self._tile_cells():
            row = step * self._schedule.keys + key
            exists = has_cell & self._context.inside(row, self._sizes.keys)
            cells.append(self._read_cell(operand, row, exists, start))
        return cells

    def _hold_queries(self) -> _Queries:
        """They pass through the threads' rows in as few rounds as fit."""
        context, k = self._context, self._schedule.shape.k
        fitting = self._row_cells * _CELL_HALVES // k * k
        fragments: list[list[Value]] = [[] for _ in self._bands]
        for first in range(0, self._depth, fitting):
            size = min(fitting, self._depth - first)
            for start in range(0, size, _CELL_HALVES):
                cell = self._read_cell(
                    self._attention.queries, self._row, self._has_row, Index(first + start)
                )
                self._shared[context.value(self._own_row + start // _CELL_HALVES)] = cell
            self._matrices.barrier()
            for band, loaded in zip(self._bands, fragments, strict=True):
                loaded += (self._load_halves(band, start) for start in range(0, size, k))
            self._matrices.barrier()
        return lambda start: [band[start // k] for band in fragments]

    def _share_queries(self) -> _Queries:
        """The first step's barrier comes before any is loaded."""
        context, cells = self._context, self._key_cells

        def place(row: Index, start: int) -> Value:
            return context.value(row * cells + self._queries_at + start // _CELL_HALVES)

        def load(start: int) -> list[Value]:
            return [self._matrices.load_a(self._shared, place(row, start), cells) for row in self._band_rows]

        for start in range(0, self._depth, _CELL_HALVES):
            cell = self._read_cell(self._attention.queries, self._row, self._has_row, Index(start))
            self._shared[place(context.thread, start)] = cell
        return load

    def _load_halves(self, band: Index, start: int) -> Value:
        at = self._context.value(band + start // _CELL_HALVES)
        return self._matrices.load_a(self._shared, at, self._row_cells)

    def _store_floats(self, fragment: Value, band: Index, start: int) -> None:
        at = self._context.value(band + start // _CELL_WORDS)
        self._matrices.store(fragment, self._shared, at, self._row_cells)

    def _read_floats(self, count: int) -> list[Value]:
        cells = (self._shared[self._context.value(self._own_row + i)] for i in range(count // _CELL_WORDS))
        return [word.bitcast(FLOAT) for cell in cells for word in cell.components()]

    def _write_words(self, words: Sequence[Value]) -> None:
        for first in range(0, len(words), _CELL_WORDS):
            cell = self._builder.compose(words[first : first + _CELL_WORDS])
            self._shared[self._context.value(self._own_row + first // _CELL_WORDS)] = cell

    def _multiply_keys(self, queries: _Queries) -> None:
        matrices, shape = self._matrices, self._schedule.shape
        for key in range(0, self._schedule.keys, shape.n):
            products = [matrices.zero() for _ in self._bands]
            for start in range(0, self._depth, shape.k):
                at = self._builder.integer(self._keys_at + key * self._key_cells + start // _CELL_HALVES)
                keys = matrices.load_b(self._shared, at, self._key_cells)
                products = [
                    matrices.multiply_add(band, keys, total)
                    for band, total in zip(queries(start), products, strict=True)
                ]
            for band, total in zip(self._bands, products, strict=True):
                self._store_floats(total, band, key)

    def _weigh(self, first: Index) -> None:
        """Replaces the products in this thread's row with weights, and copies of the factor for its sums."""
        attention, schedule = self._attention, self._schedule
        keys = attention.nearest_keys(first, schedule.keys)
        scores = attention.scores(self._read_floats(schedule.keys), self._group, self._row, keys)
        scores = attention.without_excess(scores, first)
        old = self._peak.value
        self._peak.value = peak = pairwise(Value.maximum, [old, *scores])
        shrink = attention.weight(old, peak)
        weights = [attention.weight(score, peak) for score in scores]
        if not self._builder.rounds_halves:
            weights = [round_to(FP16, weight) for weight in weights]
        words = Lanes(FP16, weights).words
        # The total is of the weights as they are multiplied, so their rounding does not bias the result.
        rounded = Lanes(FP16, words=words).values
        self._total.value = self._total.value.multiply_add(shrink, pairwise(operator.add, rounded))
        self._write_words(words + [shrink.bitcast(INT)] * schedule.shape.n)

    def _multiply_values(self) -> None:
        matrices, schedule, shape = self._matrices, self._schedule, self._schedule.shape
        for band, sums in zip(self._bands, self._sums, strict=True):
            at = self._context.value(band + schedule.keys // _CELL_HALVES)
            shrinks = matrices.load_sums(self._shared, at, self._row_cells)
            for total in sums:
                total.value = total.value.apply(Op.F_MUL, shrinks)
        for key in range(0, schedule.keys, shape.k):
            weights = [self._load_halves(band, key) for band in self._bands]
            for number, start in enumerate(range(0, self._width, shape.n)):
                at = self._builder.integer(self._values_at + key * self._value_cells + start // _CELL_HALVES)
                values = matrices.load_b_by_rows(self._shared, at, self._value_cells)
                for fragment, sums in zip(weights, self._sums, strict=True):
                    sums[number].value = matrices.multiply_add(fragment, values, sums[number].value)

    def _write_results(self) -> None:
        n, width = self._schedule.shape.n, self._sizes.width
        factor = self._attention.normaliser(self._total.value)
        fitting, count = self._row_cells * _CELL_WORDS // n * n, math.gcd(width, _CELL_HALVES)
        for first in range(0, self._width, fitting):
            size = min(fitting, self._width - first)
            for band, sums in zip(self._bands, self._sums, strict=True):
                for start in range(0, size, n):
                    self._store_floats(sums[(first + start) // n].value, band, start)
            self._matrices.barrier()
            results = [total * factor for total in self._read_floats(size)]
            self._matrices.barrier()
            with self._builder.when(self._has_row):
                for start in range(0, min(size, width - first), count):
                    part = results[start : start + count]
                    self._attention.write(self._group, self._row, Index(first + start), part)
