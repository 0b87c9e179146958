"""Operators that combine a small neighbourhood: pools, depthwise convolution and bilinear resizing.

Taps outside the input load the nearest element instead of branching, so that all loads can be in flight.
"""

import itertools
from collections.abc import Callable, Iterator

from vgfserve.compiler.element_types import INT8, INT48
from vgfserve.compiler.groups import Group
from vgfserve.compiler.ir import Node
from vgfserve.compiler.kernels.accumulate import add_product, extreme_identity
from vgfserve.compiler.kernels.context import KernelContext
from vgfserve.compiler.kernels.elements import Lanes, literal
from vgfserve.compiler.kernels.index import Index, Point
from vgfserve.compiler.kernels.meanings import Points, Read, at_points
from vgfserve.compiler.kernels.operators.elementwise import maximum, narrow
from vgfserve.compiler.kernels.preload import start_loads
from vgfserve.compiler.kernels.wide import Wide
from vgfserve.compiler.schedule.schedules import MAX_WINDOW_LANES, WindowSchedule
from vgfserve.compiler.target import Target
from vgfserve.spirv.values import Value


class WindowContext(KernelContext):
    def __init__(self, group: Group, target: Target, workgroups: int, schedule: WindowSchedule) -> None:
        super().__init__(group, target, workgroups, schedule.threads)
        self.schedule = schedule


def tap_positions(node: Node, outputs: Point, taps: Point) -> Iterator[Index]:
    """Where a tap of a sliding window falls in the input, along each spatial axis."""
    dilation = node.attributes.get("dilation", (1,) * len(taps))
    for i, (output, tap) in enumerate(zip(outputs, taps, strict=True)):
        yield output * node["stride"][i] + tap * dilation[i] - node["pad"][2 * i]


def slide(
    context: KernelContext,
    read: Read,
    node: Node,
    points: Points,
    initial: float,
    step: Callable[[Point, list[Value], Lanes], list[Value]],
    read_weights: Callable[[Point], object] = lambda _: None,
) -> Lanes:
    """Folds `step` over the taps. It gets the tap, the totals so far and the input's values.

    A load is emitted only once, however many pixels or calls ask for it.
    """
    assert isinstance(context, WindowContext)
    x, (rows, columns), schedule = node.inputs[0], node["kernel"], context.schedule
    multiplier = node.shape[-1] // x.shape[-1]
    pixels = [(pixel, list(lanes)) for pixel, lanes in itertools.groupby(points, lambda point: point[:-1])]

    def read_nearest(tap: Point, pixel: Point, lanes: Points) -> Lanes:
        row, column = tap_positions(node, pixel[2:], tap)
        nearest = (*pixel[:2], context.clamp(row, x.shape[2]), context.clamp(column, x.shape[3]))
        return read(x, [(*nearest, lane[-1] // multiplier) for lane in lanes])

    def read_tap(tap: Point, pixel: Point, lanes: Points) -> Lanes:
        values = read_nearest(tap, pixel, lanes)
        if "fill" not in node.attributes:  # the nearest element is in the window too
            return values
        row, column = tap_positions(node, pixel[2:], tap)
        return values.where(
            context.inside(row, x.shape[2]) & context.inside(column, x.shape[3]), node["fill"]
        )

    def preload(first: Index) -> None:
        for tap in (divmod(first + i, columns) for i in range(schedule.preloaded)):
            for pixel in pixels:
                read_nearest(tap, *pixel)
            read_weights(tap)
        start_loads(context.builder)

    totals = [context.builder.variable(literal(context.builder, node.dtype, initial)) for _ in points]
    # Behind a PAD or CONCAT, each lane may have a copy of this loop.
    for number in context.loop(rows * columns, unroll=schedule.unroll, loops=MAX_WINDOW_LANES):
        if schedule.preloaded > 1 and number.is_multiple_of(schedule.preloaded):
            preload(number)
        tap = divmod(number, columns)
        values = Lanes.join([read_tap(tap, *pixel) for pixel in pixels])
        for total, result in zip(totals, step(tap, [total.value for total in totals], values), strict=True):
            total.value = result
    return Lanes(node.dtype, [total.value for total in totals])


@at_points("MAX_POOL2D")
def _max_pool(context: KernelContext, read: Read, node: Node, points: Points) -> Lanes:
    def step(_: Point, totals: list[Value], x: Lanes) -> list[Value]:
        return [maximum(node, total, value) for total, value in zip(totals, x.values, strict=True)]

    return slide(context, read, node, points, extreme_identity(node, largest=True), step)


@at_points("SUM_POOL")
def _sum_pool(context: KernelContext, read: Read, node: Node, points: Points) -> Lanes:
    return slide(
        context, read, node, points, 0, lambda _, totals, x: list(map(Value.__add__, totals, x.values))
    )


@at_points("DEPTHWISE")
def _depthwise(context: KernelContext, read: Read, node: Node, points: Points) -> Lanes:
    def read_weights(tap: Point) -> Lanes:
        return read(node.inputs[1], [(point[0], *tap, point[-1]) for point in points])

    def step(tap: Point, totals: list[Value], x: Lanes) -> list[Value]:
        weights = read_weights(tap)
        if context.target.packed_dot_product and x.dtype is weights.dtype is INT8 and len(points) % 4 == 0:
            # With the other three weights masked out, neither operand has to be unpacked.
            return [
                total + x.words[lane // 4].dot_bytes(weights.words[lane // 4] & 0xFF << lane % 4 * 8)
                for lane, total in enumerate(totals)
            ]
        return [add_product(node.dtype, *lane) for lane in zip(totals, x.values, weights.values, strict=True)]

    return slide(context, read, node, points, 0, step, read_weights)


@at_points("RESIZE_BILINEAR")
def _resize_bilinear(context: KernelContext, read: Read, node: Node, points: Points) -> Lanes:
    x = node.inputs[0]

    def neighbours(point: Point, i: int) -> list[tuple[Index, Value]]:
        """The two nearest positions along a spatial axis, with their weights."""
        up, down = node["scale"][2 * i : 2 * i + 2]
        first, remainder = divmod(point[2 + i] * down + node["offset"][i], up)
        weights = [up - context.value(remainder), context.value(remainder)]
        if node.dtype.is_float:
            weights = [weight.to_float() / up for weight in weights]
        return [(context.clamp(first + side, x.shape[2 + i]), weights[side]) for side in range(2)]

    totals = [literal(context.builder, node.dtype, 0)] * len(points)
    corners = [itertools.product(neighbours(point, 0), neighbours(point, 1)) for point in points]
    for corner in zip(*corners, strict=True):
        sources = [
            (*point[:2], row[0], column[0], point[4])
            for point, (row, column) in zip(points, corner, strict=True)
        ]
        for lane, value in enumerate(read(x, sources).values):
            weight = corner[lane][0][1] * corner[lane][1][1]
            if node.dtype is INT48:
                totals[lane] = (Wide.of(totals[lane]) + Wide.product(value, weight)).packed()
            else:
                totals[lane] = value.multiply_add(weight, totals[lane])
    return Lanes(node.dtype, [narrow(node.dtype, total) for total in totals])
