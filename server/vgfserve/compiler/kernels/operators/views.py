"""Operators that only move data, as arithmetic on indices."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import and_

from vgfserve.compiler.ir import Node
from vgfserve.compiler.kernels.context import KernelContext
from vgfserve.compiler.kernels.elements import Lanes
from vgfserve.compiler.kernels.index import Index, Point, dot, flatten, unflatten
from vgfserve.compiler.kernels.meanings import Points, Read, at_points
from vgfserve.spirv.values import Value

SourcePoint = Callable[[KernelContext, Node, Point], Sequence[Index]]


def remapped(operator: str) -> Callable[[SourcePoint], SourcePoint]:
    """For a view of one tensor: a function from a point of the view to a point of that tensor."""

    def register(source_point: SourcePoint) -> SourcePoint:
        @at_points(operator)
        def compute(context: KernelContext, read: Read, node: Node, points: Points) -> Lanes:
            return read(node.inputs[0], [tuple(source_point(context, node, point)) for point in points])

        return source_point

    return register


def _moved(point: Point, axis: int, index: Index) -> Point:
    return (*point[:axis], index, *point[axis + 1 :])


@remapped("READ_STATE")
@remapped("WRITE_STATE")
def _same(_: KernelContext, node: Node, point: Point) -> Point:
    return point


@remapped("RESHAPE")
def _reshape(_: KernelContext, node: Node, point: Point) -> Point:
    return unflatten(flatten(point, node.shape), node.inputs[0].shape)


@remapped("TRANSPOSE")
def _transpose(_: KernelContext, node: Node, point: Point) -> list[Index]:
    return [point[node["perms"].index(axis)] for axis in range(len(point))]


@remapped("REVERSE")
def _reverse(_: KernelContext, node: Node, point: Point) -> Point:
    axis = node["axis"]
    return _moved(point, axis, point[axis] * -1 + (node.shape[axis] - 1))


@remapped("SLICE")
def _slice(_: KernelContext, node: Node, point: Point) -> list[Index]:
    return [index + start for index, start in zip(point, node["start"], strict=True)]


@remapped("STRIDED")
def _strided(_: KernelContext, node: Node, point: Point) -> Point:
    return point[0], dot(point[1:], node["steps"]) + node["first"]


@remapped("TILE")
def _tile(_: KernelContext, node: Node, point: Point) -> list[Index]:
    return [index % size for index, size in zip(point, node.inputs[0].shape, strict=True)]


@remapped("RESIZE_NEAREST")
def _resize_nearest(context: KernelContext, node: Node, point: Point) -> Point:
    for i, axis in enumerate((2, 3)):
        up, down = node["scale"][2 * i : 2 * i + 2]
        nearest = ((point[axis] * down + node["offset"][i]) * 2 + up) // (2 * up)
        point = _moved(point, axis, context.clamp(nearest, node.inputs[0].shape[axis]))
    return point


def _branch(
    node: Node,
    points: Points,
    condition: Callable[[Point], Value],
    if_true: Callable[[Points], Lanes],
    if_false: Callable[[Points], Lanes],
) -> Lanes:
    """Neighbouring lanes with the same condition share one branch, and so one wide load."""
    parts = []
    for shared, lanes in itertools.groupby(points, condition):
        run = list(lanes)
        parts.append(
            Lanes.choose(shared, node.dtype, len(run), partial(if_true, run), partial(if_false, run))
        )
    return Lanes.join(parts)


@at_points("PAD")
def _pad(context: KernelContext, read: Read, node: Node, points: Points) -> Lanes:
    x, fill = node.inputs
    padded = [axis for axis in range(1, len(x.shape)) if x.shape[axis] != node.shape[axis]]
    before = node["padding"][::2]
    shifted = [tuple(index - count for index, count in zip(point, before, strict=True)) for point in points]

    def inside(point: Point) -> Value:
        return reduce(and_, (context.inside(point[axis], x.shape[axis]) for axis in padded))

    return _branch(node, shifted, inside, partial(read, x), partial(read, fill))


@at_points("CONCAT")
def _concat(context: KernelContext, read: Read, node: Node, points: Points) -> Lanes:
    return _search(context, read, node, node.inputs, points)


def _search(context: KernelContext, read: Read, node: Node, parts: Sequence[Node], points: Points) -> Lanes:
    """Halves the parts of a concatenation until one is left."""
    if len(parts) == 1:
        return read(parts[0], points)
    axis, search = node["axis"], partial(_search, context, read, node)
    first, second = parts[: len(parts) // 2], parts[len(parts) // 2 :]
    edge = sum(part.shape[axis] for part in first)
    return _branch(
        node,
        points,
        lambda point: context.inside(point[axis], edge),
        partial(search, first),
        lambda run: search(second, [_moved(point, axis, point[axis] - edge) for point in run]),
    )
