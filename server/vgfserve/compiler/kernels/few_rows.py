"""Products of a few rows. Weights go straight from memory to registers, with all their loads in flight.

A team of neighbouring threads shares the depth of a few columns, and adds up its sums by shuffles. So there
is no shared memory and no barrier, and the kernel takes little more than one trip to memory.
"""

import math
import operator

from vgfserve.compiler.build import divide_up
from vgfserve.compiler.groups import Group
from vgfserve.compiler.kernels.accumulate import dot
from vgfserve.compiler.kernels.context import EmittedKernel, KernelContext
from vgfserve.compiler.kernels.contraction import Contraction
from vgfserve.compiler.kernels.evaluate import Evaluator
from vgfserve.compiler.kernels.index import unflatten
from vgfserve.compiler.kernels.preload import start_loads
from vgfserve.compiler.schedule.tilings import FewRowsSchedule
from vgfserve.compiler.target import Target
from vgfserve.spirv.subgroups import combine_across
from vgfserve.spirv.values import FLOAT

_LOADS_IN_FLIGHT = 24


def emit_few_rows(group: Group, schedule: FewRowsSchedule, target: Target) -> list[EmittedKernel]:
    problem, team = Contraction(group), schedule.team
    grid = (problem.groups, problem.columns // schedule.columns, divide_up(problem.rows, schedule.rows))
    teams = schedule.threads // team
    context = KernelContext(group, target, divide_up(math.prod(grid), teams), schedule.threads, shuffles=True)
    builder, evaluator = context.builder, Evaluator(context)
    unit, member = divmod(context.workgroup * schedule.threads + context.thread, team)
    matrix, column_tile, row_tile = unflatten(context.clamp(unit, math.prod(grid)), grid)
    rows = [context.clamp(row_tile * schedule.rows + row, problem.rows) for row in range(schedule.rows)]
    columns = [column_tile * schedule.columns + column for column in range(schedule.columns)]

    finished = []  # in each round, a thread finishes one row
    for first in range(0, schedule.rows, team):
        count = min(team, schedule.rows - first)
        row = row_tile * schedule.rows + first + context.clamp(member, count)
        problem.preload(context, matrix, row, column_tile, schedule.columns)
        finished.append((first, count, row))

    length = schedule.chunk(problem.channels)
    chunks = problem.depth // length
    sums = [[builder.variable(builder.constant(FLOAT, 0)) for _ in columns] for _ in rows]
    turns = divide_up(chunks, team)
    rounds = divide_up(turns, max(1, _LOADS_IN_FLIGHT // (len(rows) + len(columns))))
    for round in context.loop(rounds):
        loaded = []
        for turn in range(divide_up(turns, rounds)):
            # A thread past the end repeats a chunk, and drops its products. A branch would hold up the loads.
            chunk = (round * divide_up(turns, rounds) + turn) * team + member
            start = context.clamp(chunk, chunks) * length
            weights = [problem.read_weights(evaluator, matrix, column, start, length) for column in columns]
            patches = [problem.read_patch(evaluator, matrix, row, start, length) for row in rows]
            loaded.append((context.inside(chunk, chunks), patches, weights))
        start_loads(builder)
        for is_inside, patches, weights in loaded:
            for patch, totals in zip(patches, sums, strict=True):
                for column, total in zip(weights, totals, strict=True):
                    more = dot(total=total.value, first=patch.values, second=column.values)
                    total.value = is_inside.select(more, total.value)

    results = [[combine_across(operator.add, total.value, 1, team) for total in totals] for totals in sums]
    for first, count, row in finished:
        mine = results[first]
        for other in range(1, count):
            mine = list(map(context.value(member).equals(other).select, results[first + other], mine))
        with builder.when(context.inside(member, count) & context.inside(unit, math.prod(grid))):
            problem.write(context, matrix, row, column_tile, mine)
    return [context.finish(schedule.path, f"{problem}, {schedule}")]
