"""Computes any tensor of a fused group at given points, by recursion towards the tensors in memory."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial

from vgfserve.compiler.ir import Node
from vgfserve.compiler.kernels import storage
from vgfserve.compiler.kernels.context import KernelContext
from vgfserve.compiler.kernels.elements import Lanes
from vgfserve.compiler.kernels.index import ZERO, Index, Point, unflatten
from vgfserve.compiler.kernels.meanings import COMPUTES
from vgfserve.spirv.values import Value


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

    def write(
        self, results: Sequence[Node], offsets: Sequence[Index], condition: Callable[[], Value] | None = None
    ) -> None:
        """Computes results of one size at the same row-major offsets, and stores them if `condition`."""
        points = {node: [unflatten(offset, node.shape) for offset in offsets] for node in results}
        # Outside the branch, a thread's other writes can share these loads.
        lanes = {node: self.read(node, points[node]) for node in results}
        with self.context.builder.when(condition()) if condition else nullcontext():
            for node in results:
                storage.store(self.context, node, points[node], lanes[node])
