"""Kernels in which each thread computes a few neighbouring elements by itself."""

import math

from vgfserve.compiler.buffers import is_in_slot
from vgfserve.compiler.build import divide_up, with_size
from vgfserve.compiler.groups import Group
from vgfserve.compiler.ir import Node
from vgfserve.compiler.kernels import storage
from vgfserve.compiler.kernels.context import EmittedKernel, KernelContext
from vgfserve.compiler.kernels.evaluate import Evaluator
from vgfserve.compiler.kernels.index import Index, Point, flatten, unflatten
from vgfserve.compiler.schedule.schedules import MapSchedule, ScatterSchedule, WindowSchedule
from vgfserve.compiler.target import Target


def emit_map(group: Group, schedule: MapSchedule, target: Target) -> list[EmittedKernel]:
    context, offsets = _spread(group, schedule, target, group.root.size)
    Evaluator(context).write(group.results, offsets)
    return [context.finish(schedule.path)]


def emit_scatter(group: Group, schedule: ScatterSchedule, target: Target) -> list[EmittedKernel]:
    """One kernel copies the values, and a second overwrites rows."""
    root = group.root
    copy, offsets = _spread(group, schedule.copy, target, root.size)
    points = [unflatten(offset, root.shape) for offset in offsets]
    storage.store(copy, root, points, Evaluator(copy).read(root.inputs[0], points))
    return [copy.finish(schedule.copy.path), *emit_overwrite(group, schedule.overwrite, target)]


def emit_overwrite(group: Group, schedule: MapSchedule, target: Target) -> list[EmittedKernel]:
    """Writes a scatter's updates, and leaves its other rows. Rows that are out of range are dropped."""
    root = group.root
    _, indices, updates = root.inputs
    shape = (root.shape[0], *updates.shape[1:])  # the same updates may serve every request
    context, offsets = _spread(group, schedule, target, math.prod(shape))
    points = [unflatten(offset, shape) for offset in offsets]
    read = Evaluator(context).read
    [row] = read(indices, [points[0][:3]]).values
    count = root.size // math.prod(with_size(shape, 2, 1))
    with context.builder.when(row.below(count)):
        rows = [(*point[:2], context.index(row, count), point[3]) for point in points]
        if is_in_slot(root):
            rows = [_in_state(root, flatten(point, with_size(shape, 2, count))) for point in rows]
        storage.store(context, root, rows, read(updates, points))
    return [context.finish(ScatterSchedule.path)]


def _in_state(scatter: Node, offset: Index) -> Point:
    """Where an element is stored, given its offset in the transposed state that the scatter sees."""
    perms = scatter["perms"]
    point = unflatten(offset, [scatter.shape[axis] for axis in perms])
    return tuple(point[perms.index(axis)] for axis in range(len(perms)))


def _spread(
    group: Group, schedule: MapSchedule, target: Target, size: int
) -> tuple[KernelContext, list[Index]]:
    """A kernel whose threads cover `size` elements, and the offsets of one thread's."""
    count, threads = size // schedule.lanes, schedule.threads
    unroll = schedule.unroll if isinstance(schedule, WindowSchedule) else 1
    context = KernelContext(group, target, divide_up(count, threads), threads, window_unroll=unroll)
    first = context.only_below(context.workgroup * threads + context.thread, count) * schedule.lanes
    return context, [first + lane for lane in range(schedule.lanes)]
