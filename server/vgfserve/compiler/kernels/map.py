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
from vgfserve.compiler.kernels.operators.windows import WindowContext
from vgfserve.compiler.schedule.schedules import MapSchedule, ScatterSchedule, WindowSchedule
from vgfserve.compiler.target import Target


def emit_map(group: Group, schedule: MapSchedule, target: Target) -> list[EmittedKernel]:
    if isinstance(schedule, WindowSchedule) and schedule.columns > 1:
        return [_emit_strips(group, schedule, target)]
    context, offsets = _spread(group, schedule, target, group.root.size)
    Evaluator(context).write(group.results, offsets)
    return [context.finish(schedule.path)]


def _emit_strips(group: Group, schedule: WindowSchedule, target: Target) -> EmittedKernel:
    """Neighbouring threads go along the channels and then down, so that a workgroup's windows overlap."""
    assert group.anchor is not None
    *_, height, width, channels = group.anchor.shape
    images, lanes, columns = math.prod(group.anchor.shape[:-3]), schedule.lanes, schedule.columns
    grid = images, divide_up(width, columns), height, channels // lanes
    context, thread = _threads(group, schedule, target, math.prod(grid))
    image, strip, row, piece = unflatten(thread, grid)
    # The last strip moves back to fit, so that its pixels stay neighbours. It then overlaps the one before.
    column = context.clamp(strip * columns, width - columns + 1)
    is_whole, overlap = context.inside(strip, width // columns), -width % columns

    first = flatten((image, row, column, piece * lanes), (images, height, width, channels))
    offsets = [first + pixel * channels + lane for pixel in range(columns) for lane in range(lanes)]
    points = {node: [unflatten(offset, node.shape) for offset in offsets] for node in group.results}
    read = Evaluator(context).read
    for node, values in [(node, read(node, points[node])) for node in group.results]:
        shared = overlap * lanes
        if shared:
            with context.builder.when(is_whole):
                storage.store(context, node, points[node][:shared], values.part(0, shared))
        storage.store(context, node, points[node][shared:], values.part(shared, len(offsets) - shared))
    return context.finish(schedule.path, f"{columns} pixels a thread")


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
    context, thread = _threads(group, schedule, target, size // schedule.lanes)
    return context, [thread * schedule.lanes + lane for lane in range(schedule.lanes)]


def _threads(group: Group, schedule: MapSchedule, target: Target, count: int) -> tuple[KernelContext, Index]:
    threads, workgroups = schedule.threads, divide_up(count, schedule.threads)
    if isinstance(schedule, WindowSchedule):
        context: KernelContext = WindowContext(group, target, workgroups, schedule)
    else:
        context = KernelContext(group, target, workgroups, threads)
    return context, context.only_below(context.workgroup * threads + context.thread, count)
