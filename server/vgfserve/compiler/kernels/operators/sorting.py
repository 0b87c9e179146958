"""The steps that sorts are built from."""

from vgfserve.compiler.ir import Node
from vgfserve.compiler.kernels.context import KernelContext
from vgfserve.compiler.kernels.elements import Lanes
from vgfserve.compiler.kernels.index import Index, Point
from vgfserve.compiler.kernels.meanings import Points, Read, at_points, elementwise
from vgfserve.compiler.kernels.operators.elementwise import greater
from vgfserve.compiler.schedule.schedules import MAX_WINDOW_LANES
from vgfserve.spirv.values import INT, Value

_INFINITY, _GREATEST = 0x7F80_0000, 0x7FFF_FFFF


@elementwise("ORDINAL")
def _ordinal(_: Node, x: Value) -> Value:
    """An integer that is ordered as the float is. The zeros are equal, and every NaN is above infinity."""
    bits = x.bitcast(INT)
    magnitude = bits & _GREATEST
    return (magnitude > _INFINITY).select(_GREATEST, (bits < 0).select(-magnitude, magnitude))


@at_points("MERGE")
def _merge(context: KernelContext, read: Read, node: Node, points: Points) -> Lanes:
    """The least elements of each pair of ascending runs, in order. Each thread finds its own by bisection."""
    runs, builder = node.inputs[0], context.builder
    length = runs.shape[-1]

    def element(point: Point, run: int, position: Value) -> Value:
        inside = context.index(position.clamp(0, length - 1), length)
        return read(runs, [(*point[:2], Index(run), inside)]).values[0]

    def head(point: Point, taken: Value) -> tuple[Value, Value]:
        """Whether the first run gives the point's element if `taken` of its own came before, and which."""
        others = context.value(point[2]) - taken
        first, second = element(point, 0, taken), element(point, 1, others)
        is_first = (taken < length) & ((others >= length) | ~greater(first, second))
        return is_first, is_first.select(first, second)

    def count_taken(point: Point) -> Value:
        """How many of the elements before the point come from the first run."""
        taken, bits = builder.variable(builder.integer(0)), length.bit_length()
        before = (*point[:2], point[2] - 1)
        for step in context.loop(bits, loops=MAX_WINDOW_LANES):
            known = taken.value
            trial = known + (1 << (bits - 1) - context.value(step))
            fits = (trial <= context.value(point[2])) & head(before, trial - 1)[0]
            taken.value = fits.select(trial, known)
        return taken.value

    results = []
    taken_before: dict[Point, Value] = {}
    for point in points:
        taken = taken_before[point] if point in taken_before else count_taken(point)
        is_first, result = head(point, taken)
        taken_before[*point[:2], point[2] + 1] = taken + is_first.select(1, 0)
        results.append(result)
    return Lanes(node.dtype, results)
