"""Operators whose indices are data."""

from vgfserve.compiler.element_types import INT8
from vgfserve.compiler.ir import Node
from vgfserve.compiler.kernels.context import KernelContext
from vgfserve.compiler.kernels.elements import Lanes
from vgfserve.compiler.kernels.meanings import Points, Read, at_points


@at_points("GATHER")
def _gather(context: KernelContext, read: Read, node: Node, points: Points) -> Lanes:
    """An index that is out of range reads the nearest row of the same request."""
    values, indices = node.inputs
    count = values.shape[2]
    sources = []
    for request, batch, position, channel in points:
        [row] = read(indices, [(request, batch, position)]).values
        sources.append((request, batch, context.index(row.clamp(0, count - 1), count), channel))
    return read(values, sources)


@at_points("TABLE")
def _table(context: KernelContext, read: Read, node: Node, points: Points) -> Lanes:
    x, table = node.inputs
    results = []
    for point, value in zip(points, read(x, points).values, strict=True):
        if x.dtype is INT8:
            results += read(table, [(point[0], context.index(value + 128, 256))]).values
        else:
            position = context.index((value >> 7) + 256, 512)
            base, following = read(table, [(point[0], position), (point[0], position + 1)]).values
            results.append((base << 7) + (following - base) * (value & 0x7F))
    return Lanes(node.dtype, results)
