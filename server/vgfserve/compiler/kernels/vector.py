"""Contractions without matrix hardware: each thread keeps a small tile of sums in registers."""

import functools
import itertools
import math

from vgfserve.compiler.build import divide_up
from vgfserve.compiler.groups import Group
from vgfserve.compiler.kernels.accumulate import add_product
from vgfserve.compiler.kernels.context import EmittedKernel, KernelContext
from vgfserve.compiler.kernels.contraction import Contraction
from vgfserve.compiler.kernels.elements import literal
from vgfserve.compiler.kernels.evaluate import Evaluator
from vgfserve.compiler.kernels.index import Index, unflatten
from vgfserve.compiler.kernels.operators.elementwise import add
from vgfserve.compiler.schedule.tilings import VectorSchedule
from vgfserve.compiler.target import Target
from vgfserve.spirv.values import Value


def emit_vector(group: Group, tiling: VectorSchedule, target: Target) -> list[EmittedKernel]:
    problem = Contraction(group)
    dtype, parts = problem.node.dtype, tiling.depth_threads
    column_tiles = problem.columns // tiling.columns
    grid = (
        problem.groups,
        divide_up(problem.rows, tiling.rows * tiling.row_threads),
        divide_up(column_tiles, tiling.column_threads),
    )
    team = (tiling.row_threads, parts, tiling.column_threads)
    context = KernelContext(group, target, math.prod(grid), math.prod(team))
    builder, evaluator = context.builder, Evaluator(context)
    matrix, row_block, column_block = unflatten(context.workgroup, grid)
    row_thread, part, column_thread = unflatten(context.thread, team)
    first_row = (row_block * tiling.row_threads + row_thread) * tiling.rows
    column_tile = column_block * tiling.column_threads + column_thread
    rows = [context.clamp(first_row + row, problem.rows) for row in range(tiling.rows)]
    first_column = context.clamp(column_tile, column_tiles) * tiling.columns

    packing = problem.weight.shape[-1]

    def accumulate(total: Value, a: Value, b: Value) -> Value:
        return total + a.dot_bytes(b) if packing > 1 else add_product(dtype, total, a, b)

    def weights_from(first: Index, count: int) -> list[list[Value]]:
        """For each of `count` positions along the depth, a weight for each of the thread's columns."""
        if count > 1 and not problem.has_weights_in_slot:  # laid out so that each position is one run
            return [row for i in range(count) for row in read_weights(first + i, 1)]
        return read_weights(first, count)

    def read_weights(first: Index, count: int) -> list[list[Value]]:
        points = [
            (*problem.weight_prefix(matrix), first + position, first_column + column, Index(i))
            for position, column, i in itertools.product(*map(range, (count, tiling.columns, packing)))
        ]
        lanes = evaluator.read(problem.weight, points)
        values = lanes.words if packing > 1 else lanes.values
        return [values[i : i + tiling.columns] for i in range(0, len(values), tiling.columns)]

    sums = [[builder.variable(literal(builder, dtype, 0)) for _ in range(tiling.columns)] for _ in rows]
    steps = problem.depth // tiling.step
    for turn in context.loop(divide_up(steps, parts), unroll=tiling.unroll):
        step = turn * parts + part
        with builder.when(context.inside(step, steps)):
            start = context.clamp(step, steps) * tiling.step
            weights = weights_from(start // packing, tiling.step // packing)
            for row, totals in zip(rows, sums, strict=True):
                patch = problem.read_patch(evaluator, matrix, row, start, tiling.step)
                values = [total.value for total in totals]
                for a, row_of_b in zip(patch.words if packing > 1 else patch.values, weights, strict=True):
                    values = [accumulate(value, a, b) for value, b in zip(values, row_of_b, strict=True)]
                for total, value in zip(totals, values, strict=True):
                    total.value = value

    results = [[total.value for total in totals] for totals in sums]
    if parts == 1:
        for number, values in enumerate(results):
            problem.write(context, matrix, first_row + number, column_tile, values)
    else:
        # The threads that shared the depth now share the tile's rows.
        threads = math.prod(team)
        shared = builder.shared(results[0][0].type, tiling.rows * tiling.columns * threads)
        for number, value in enumerate(value for values in results for value in values):
            shared[context.value(context.thread + number * threads)] = value
        builder.barrier()
        first_peer = row_thread * parts * tiling.column_threads + column_thread
        for first in range(0, tiling.rows, parts):
            with builder.when(context.inside(part + first, tiling.rows)):
                slots = first_peer + (part + first) * tiling.columns * threads
                values = [
                    functools.reduce(
                        functools.partial(add, problem.node),
                        [
                            shared[context.value(slots + (column * threads + peer * team[2]))]
                            for peer in range(parts)
                        ],
                    )
                    for column in range(tiling.columns)
                ]
                problem.write(context, matrix, first_row + part + first, column_tile, values)
    tile = f"{tiling.rows}x{tiling.columns} a thread, depth split {parts}"
    return [context.finish(tiling.path, f"{problem}, {tile}")]
