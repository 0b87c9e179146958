"""Attention on matrices that a whole workgroup holds. The scores never leave registers."""

import math

from vgfserve.compiler.build import divide_up, round_up
from vgfserve.compiler.element_types import FP16
from vgfserve.compiler.groups import Group
from vgfserve.compiler.kernels import storage
from vgfserve.compiler.kernels.attention.common import LOWEST_PEAK, Attention
from vgfserve.compiler.kernels.context import EmittedKernel, KernelContext
from vgfserve.compiler.kernels.index import Index, dot, unflatten
from vgfserve.compiler.schedule.attention import Sizes
from vgfserve.compiler.schedule.attention.workgroup import Placed, WorkgroupSchedule, placements
from vgfserve.compiler.target import Target
from vgfserve.spirv.builder import Array
from vgfserve.spirv.enums import Op
from vgfserve.spirv.values import FLOAT, HALF, Type, Value
from vgfserve.spirv.workgroup_matrices import Role, WorkgroupMatrices


class WorkgroupKernel:
    def __init__(self, group: Group, schedule: WorkgroupSchedule, target: Target) -> None:
        self._schedule = schedule
        self._sizes = sizes = Sizes.of(group)
        self._blocks = divide_up(sizes.queries, schedule.rows)
        self._workgroups = sizes.groups * sizes.heads * self._blocks
        self._context = context = KernelContext(
            group, target, self._workgroups, schedule.threads, matrices=True
        )
        self._attention = Attention(context)
        self._matrices = WorkgroupMatrices(context.builder)
        granules, placed = schedule.granules(target), placements(group, target)
        assert granules is not None and placed is not None
        self._queries, self._keys, self._values, self._result = placed
        self._depth, self._width = round_up(sizes.depth, granules.k), round_up(sizes.width, granules.n)
        self._least_keys = math.lcm(granules.n, granules.k)
        # A row's peak and total take the narrowest matrix. Every column of it costs registers.
        self._narrow = granules.n
        self._peak = context.builder.variable(self._filled(self._narrow, LOWEST_PEAK))
        self._total = context.builder.variable(self._filled(self._narrow, 0))
        self._sums = context.builder.variable(self._filled(self._width, 0))

    def emit(self) -> EmittedKernel:
        context, matrices, schedule, sizes = self._context, self._matrices, self._schedule, self._sizes
        head, block = divmod(context.workgroup, self._blocks)
        first_row = block * schedule.rows
        place = self._part(self._queries, head, first_row, schedule.rows, self._depth)
        queries = matrices.load(matrices.type(HALF, schedule.rows, self._depth, Role.A), *place)
        # A shorter step takes the keys that are left over, so the loop's loads need no checks.
        steps, rest = divmod(sizes.keys, schedule.keys)
        for step in context.loop(steps):
            self._attend(queries, head // sizes.heads, step * schedule.keys, schedule.keys)
        if rest:
            count = round_up(rest, self._least_keys)
            self._attend(queries, head // sizes.heads, Index(steps * schedule.keys), count)

        factors = matrices.map(lambda _, __, total: self._attention.normaliser(total), self._total.value)
        results = self._sums.value.apply(Op.F_MUL, self._spread(factors, self._width))
        stored = matrices.type(self._component(self._result), schedule.rows, self._width, Role.SUMS)
        place = self._part(self._result, head, first_row, schedule.rows, self._width)
        matrices.store(matrices.convert(results, stored), *place)
        return context.finish(schedule.path, f"{sizes}, {schedule}")

    def _attend(self, queries: Value, group: Index, first: Index, count: int) -> None:
        matrices, rows = self._matrices, self._schedule.rows
        place = self._part(self._keys, group, first, count, self._depth)
        keys = matrices.load(matrices.type(HALF, self._depth, count, Role.B), *place, order=(1, 0))
        scores = self._masked(matrices.multiply_add(queries, keys, self._filled(count, 0)), first, count)

        old = self._peak.value
        peak = matrices.reduce_rows(scores, Value.maximum, old.type)
        self._peak.value = peak = matrices.map(lambda _, __, a, b: a.maximum(b), peak, old)
        shrink, weights = self._weights(old, peak), self._weights(scores, self._spread(peak, count))
        weights = matrices.convert(weights, matrices.type(HALF, rows, count, Role.A))

        # A product with ones sums the rounded weights, and needs no exchange between threads.
        one = self._context.builder.constant(FLOAT, 1).unary(Op.F_CONVERT, HALF)
        ones = matrices.filled(matrices.type(HALF, count, self._narrow, Role.B), one)
        self._total.value = matrices.multiply_add(weights, ones, self._total.value.apply(Op.F_MUL, shrink))
        place = self._part(self._values, group, first, count, self._width)
        values = matrices.load(matrices.type(HALF, count, self._width, Role.B), *place)
        sums = self._sums.value.apply(Op.F_MUL, self._spread(shrink, self._width))
        self._sums.value = matrices.multiply_add(weights, values, sums)

    def _masked(self, products: Value, first: Index, count: int) -> Value:
        context, sizes, schedule = self._context, self._sizes, self._schedule
        left = sizes.keys - first.high

        def score(row: Value, column: Value, product: Value, workgroup: Value, step: Value) -> Value:
            """A function of its own in the shader, which sees none of the kernel's values."""
            heads, block = divmod(context.index(workgroup, self._workgroups), self._blocks)
            group, head = divmod(heads, sizes.heads)
            query = context.clamp(block * schedule.rows + context.index(row, schedule.rows), sizes.queries)
            start = context.index(step, sizes.keys // schedule.keys) * schedule.keys if first.terms else first
            place = context.index(column, count)
            key = context.clamp(start + place, sizes.keys)
            [masked] = self._attention.scores([product], group, head * sizes.queries + query, [key])
            return context.inside(place, left).select(masked, -math.inf)

        if not self._attention.is_masked and left >= count:
            return products
        places = context.value(context.workgroup), context.value(first // schedule.keys)
        return self._matrices.map(score, products, *places)

    def _weights(self, scores: Value, peaks: Value) -> Value:
        return self._matrices.map(
            lambda _, __, score, peak: self._attention.weight(score, peak), scores, peaks
        )

    def _floats(self, columns: int) -> Type:
        return self._matrices.type(FLOAT, self._schedule.rows, columns, Role.SUMS)

    def _filled(self, columns: int, number: float) -> Value:
        return self._matrices.filled(self._floats(columns), self._context.builder.constant(FLOAT, number))

    def _spread(self, matrix: Value, columns: int) -> Value:
        """Changes the number of columns of a matrix whose columns are equal."""
        type = self._floats(columns)
        return matrix if type == matrix.type else self._matrices.reduce_rows(matrix, lambda a, _: a, type)

    @staticmethod
    def _component(placed: Placed) -> Type:
        return HALF if placed.strided.source.dtype is FP16 else FLOAT

    def _part(
        self, placed: Placed, number: Index, first: Index, rows: int, columns: int
    ) -> tuple[Array, Value, Value]:
        """Some rows of one of a tensor's matrices, as loads and stores take them."""
        context, matrices = self._context, self._matrices
        (_, *stack, height, width), (source, offset, strides) = placed
        request, number = divmod(number, math.prod(stack))
        start = dot((request, *unflatten(number, stack)), strides[:-2]) + offset
        checked = first.high + rows > height or columns > width
        layout = matrices.layout((height, width), strides[-2:], checked=checked)
        part = matrices.part(layout, (context.value(first), rows), (0, columns))
        return storage.whole(context, source, self._component(placed)), context.value(start), part
