"""Kernels in which each thread computes a few neighbouring elements by itself."""

import math
from collections.abc import Sequence

from vgfserve.compiler.build import divide_up, round_up
from vgfserve.compiler.fusion import Group
from vgfserve.compiler.ir import Node
from vgfserve.compiler.kernels import storage
from vgfserve.compiler.kernels.context import EmittedKernel, KernelContext
from vgfserve.compiler.kernels.evaluate import Evaluator
from vgfserve.compiler.kernels.index import Point, unflatten
from vgfserve.compiler.kernels.operators.windows import MAX_WINDOW_LANES
from vgfserve.compiler.target import WIDEST_ACCESS, Target

_THREADS = 128


def emit_map(group: Group, target: Target) -> list[EmittedKernel]:
    context, points = _spread(group, target, group.root)
    storage.store(context, group.root, points, Evaluator(context).read(group.root, points))
    return [context.finish("window" if group.anchor else "map")]


def emit_scatter(group: Group, target: Target) -> list[EmittedKernel]:
    """One kernel copies the values, and a second overwrites rows. Rows that are out of range are dropped."""
    root = group.root
    values, indices, updates = root.inputs
    copy, points = _spread(group, target, root)
    storage.store(copy, root, points, Evaluator(copy).read(values, points))

    every_request = Node("TILE", root.dtype, (root.shape[0], *updates.shape[1:]))
    context, points = _spread(group, target, every_request, within_rows=True)
    read = Evaluator(context).read
    [row] = read(indices, [points[0][:3]]).values
    with context.builder.when(row.below(root.shape[2])):
        rows = [(*point[:2], context.index(row, root.shape[2]), point[3]) for point in points]
        storage.store(context, root, rows, read(updates, points))
    return [copy.finish("map"), context.finish("scatter")]


def _spread(
    group: Group, target: Target, tensor: Node, *, within_rows: bool = False
) -> tuple[KernelContext, Sequence[Point]]:
    """A kernel whose threads cover the tensor, and the points of one thread."""
    is_large = tensor.size >= 8 * target.threads_to_fill
    widest = WIDEST_ACCESS // tensor.dtype.size
    preferred = min(widest, MAX_WINDOW_LANES if group.anchor else 16) if is_large else min(widest, 4)
    lanes = math.gcd(tensor.shape[-1], preferred)
    if lanes * tensor.dtype.size < 4 and not within_rows:  # whole words matter more than staying in a row
        lanes = math.gcd(tensor.size, 4 // tensor.dtype.size)
    elif lanes == tensor.shape[-1] and not (within_rows or group.anchor):
        lanes = math.gcd(tensor.size, preferred)

    count = tensor.size // lanes
    threads = min(_THREADS, target.max_workgroup_size, round_up(count, target.subgroup_size))
    context = KernelContext(group, target, divide_up(count, threads), threads)
    first = context.only_below(context.workgroup * threads + context.thread, count) * lanes
    return context, [unflatten(first + lane, tensor.shape) for lane in range(lanes)]
