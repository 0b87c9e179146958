"""Computes any tensor of a fused group at given points, by recursion towards the tensors in memory."""

from collections.abc import Callable, Sequence
from functools import partial

from vgfserve.compiler.ir import Node
from vgfserve.compiler.kernels import storage
from vgfserve.compiler.kernels.context import KernelContext
from vgfserve.compiler.kernels.elements import Lanes
from vgfserve.compiler.kernels.index import ZERO, Point
from vgfserve.compiler.kernels.meanings import COMPUTES


class Evaluator:
    """A kernel computes its contraction or reductions itself, and hands the results over in `known`."""

    def __init__(self, context: KernelContext) -> None:
        self.context = context
        self.known: dict[Node, Callable[[int], Lanes]] = {}  # by the number of lanes

    def read(self, node: Node, points: Sequence[Point]) -> Lanes:
        """One lane for each point. Axes of size 1 broadcast; on the others, points must lie inside."""
        if node in self.known:
            return self.known[node](len(points))
        if node.uniform_value is not None:
            return Lanes.filled(self.context.builder, node.dtype, node.uniform_value, len(points))
        points = tuple(
            tuple(index if size > 1 else ZERO for index, size in zip(point, node.shape, strict=True))
            for point in points
        )
        if node not in self.context.group.members:
            return storage.load(self.context, node, points)
        compute = partial(COMPUTES[node.operator], self.context, self.read, node, points)
        return self.context.builder.remember((self, node, points), compute)
