"""Block matching: the sum of absolute differences between a block of one image and moved ones of another."""

from vgfserve.compiler.ir import Node
from vgfserve.compiler.kernels.context import KernelContext
from vgfserve.compiler.kernels.elements import Lanes
from vgfserve.compiler.kernels.index import Index, Point
from vgfserve.compiler.kernels.meanings import Points, Read, at_points
from vgfserve.compiler.kernels.wide import Wide
from vgfserve.compiler.schedule.schedules import MAX_WINDOW_LANES
from vgfserve.spirv.values import Value

_MAX_UNROLLED_PIXELS = 32  # of one block
_NO_COST = 2**31 - 1


@at_points("BEST_MATCH")
def _best_match(context: KernelContext, read: Read, node: Node, points: Points) -> Lanes:
    """Loops may not nest, so one runs over every pixel of every move, and compares at each block's end."""
    template, search, moves = node.inputs
    builder, (rows, columns), share = context.builder, node["kernel_sizes"], moves.shape[2]
    pixels = rows * columns

    def position(point: Point, pixel: Index) -> Point:
        axes = zip(point[4:], node["input_strides"], divmod(pixel, columns), node["padding"], strict=True)
        return tuple(block * stride + within - pad for block, stride, within, pad in axes)

    def brightness(image: Node, point: Point, at: list[Value]) -> Value:
        """Unsigned, and zero outside the image."""
        (y, x), (height, width) = at, image.shape[3:]
        has_row, has_column = y.below(height), x.below(width)
        source = context.index(has_row.select(y, 0), height), context.index(has_column.select(x, 0), width)
        [value] = read(image, [(*point[:3], *source)]).values
        return (has_row & has_column).select(value & 0xFF, 0)

    def difference(point: Point, move: Index, pixel: Index) -> Value:
        here = list(map(context.value, position(point, pixel)))
        distances = read(moves, [(point[0], point[3], move, Index(axis)) for axis in range(2)]).values
        there = list(map(Value.__add__, here, distances))
        return abs(brightness(template, point, here) - brightness(search, point, there))

    def first_pixels(count: int) -> list[Point]:
        """Of the thread's blocks, which share those where they overlap."""
        every = ((*point[:3], *position(point, Index(i))) for point in points for i in range(count))
        return list(dict.fromkeys(every))

    held = context.target.registers // 8  # pixels of all of a thread's blocks; each takes a register
    unroll = next(
        count
        for count in (pixels, columns, 1)
        if count <= _MAX_UNROLLED_PIXELS and len(first_pixels(count)) <= held
    )
    if unroll == pixels:  # small blocks are loaded once, before the loop
        for pixel in first_pixels(pixels):
            brightness(template, pixel, list(map(context.value, pixel[3:])))
    states = [[builder.variable(builder.integer(start)) for start in (0, _NO_COST, 0)] for _ in points]
    for number in context.loop(share * pixels, unroll=unroll, loops=MAX_WINDOW_LANES):
        move, pixel = divmod(number, pixels)
        goes_on = context.inside(pixel, pixels - 1)
        for point, (total, least, best) in zip(points, states, strict=True):
            cost = total.value + difference(point, move, pixel)
            total.value = goes_on.select(cost, 0)
            if not goes_on.constant:
                wins = ~goes_on & (cost < least.value)
                least.value = wins.select(cost, least.value)
                best.value = wins.select(context.value(point[3] * share + move), best.value)
    return Lanes(node.dtype, [Wide(best.value, least.value).packed() for _, least, best in states])
