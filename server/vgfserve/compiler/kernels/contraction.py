"""What all contraction kernels share. None of them ever stores the matrix of patches."""

import functools
import operator
from collections.abc import Sequence

from vgfserve.compiler.buffers import is_in_slot
from vgfserve.compiler.groups import Group
from vgfserve.compiler.ir import in_dependency_order
from vgfserve.compiler.kernels import storage
from vgfserve.compiler.kernels.context import KernelContext
from vgfserve.compiler.kernels.elements import Lanes
from vgfserve.compiler.kernels.evaluate import Evaluator
from vgfserve.compiler.kernels.index import ZERO, Index, Point, flatten, unflatten
from vgfserve.compiler.kernels.operators.windows import tap_positions
from vgfserve.compiler.schedule.product import Product
from vgfserve.compiler.target import SECTOR
from vgfserve.spirv.values import Value


def stored_at(group: Group, offset: Index) -> Index:
    """Where in the kernel's result an element of its anchor goes."""
    for node in group.transposes:
        source = unflatten(offset, node.inputs[0].shape)
        offset = flatten([source[axis] for axis in node["perms"]], node.shape)
    return offset


class Contraction(Product):
    """Reads a product's patches, and writes its sums through the group's epilogue."""

    def __init__(self, group: Group) -> None:
        super().__init__(group)
        sources = in_dependency_order([self.weight], group.members.__contains__)
        self.has_weights_in_slot = any(map(is_in_slot, sources))
        # Loads that the epilogue turns out not to share are dead code. Those of state cannot be shared.
        self._as_large = [x for x in self.epilogue()[1] if x.size == self.node.size and not is_in_slot(x)]

    def weight_prefix(self, group: Index) -> Point:
        """The first two coordinates of a group's weights."""
        return (*unflatten(group, self.node.shape[: self.group_axes]), ZERO, ZERO)[:2]

    def read_patch(self, evaluator: Evaluator, group: Index, row: Index, start: Index, count: int) -> Lanes:
        """Elements of a row that lie in one tap. Those past the depth are the fill value, like padding."""
        context, x = evaluator.context, self.x
        request, batch, *pixel = unflatten(group * self.rows + row, self.node.shape[:-1])
        tap, channel = divmod(start, self.channels)
        positions = tuple(tap_positions(self.node, tuple(pixel), unflatten(tap, self.node["kernel"])))
        checks = map(context.inside, positions, x.shape[2:])
        inside = functools.reduce(operator.and_, checks, context.inside(start, self.depth))
        points = [(request, batch, *positions, channel + lane) for lane in range(count)]
        return Lanes.choose(
            inside,
            x.dtype,
            count,
            lambda: evaluator.read(x, points),
            lambda: Lanes.filled(context.builder, x.dtype, self.node["fill"], count),
        )

    def read_weights(
        self, evaluator: Evaluator, group: Index, column: Index, start: Index, count: int
    ) -> Lanes:
        """Neighbours along the depth, of weights that are laid out for matrices. Past their end, zeros."""
        weight, context = self.weight, evaluator.context
        points = [(*self.weight_prefix(group), column, start + lane) for lane in range(count)]
        return Lanes.choose(
            context.inside(start, weight.shape[-1]),
            weight.dtype,
            count,
            lambda: evaluator.read(weight, points),
            lambda: Lanes.filled(context.builder, weight.dtype, 0, count),
        )

    @functools.cached_property
    def is_stored_by_column(self) -> bool:
        """Whether a transpose stores neighbouring rows closer together than a row's own sums."""
        step = stored_at(self.group, Index(self.columns)).constant
        return self.rows > 1 and step < self.columns and step * self.group.root.dtype.size < SECTOR

    def _offsets(
        self, context: KernelContext, group: Index, row: Index, first: Index, count: int
    ) -> list[Index]:
        row, first = context.clamp(row, self.rows), context.clamp(first, self.columns // count)
        start = (group * self.rows + row) * self.columns + first * count
        return [stored_at(self.group, start + lane) for lane in range(count)]

    def preload(self, context: KernelContext, group: Index, row: Index, first: Index, count: int) -> None:
        """Starts the loads of a later `write` from tensors that have an element for each sum."""
        for node in self._as_large:
            offsets = self._offsets(context, group, row, first, count)
            storage.load(context, node, [unflatten(offset, node.shape) for offset in offsets])

    def write(
        self, context: KernelContext, group: Index, row: Index, first: Index, totals: Sequence[Value]
    ) -> None:
        """Runs the epilogue on neighbouring sums of a row, and stores those that lie inside the result.

        `first` counts in units of len(totals), which must divide the number of columns.
        """
        count = len(totals)
        valid = context.inside(row, self.rows) & context.inside(first, self.columns // count)
        offsets = self._offsets(context, group, row, first, count)
        evaluator = Evaluator(context)
        evaluator.known[self.node] = lambda _: Lanes(self.node.dtype, totals)
        evaluator.write(context.group.results, offsets, lambda: valid)
