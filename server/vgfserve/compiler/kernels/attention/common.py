"""What the kernels of attention share: its operands, its masks, and the arithmetic of a running softmax.

A row keeps its greatest score so far, its `peak`, and the sums of its weights and weighted values, where a
weight is exp(score - peak). When the peak rises, the sums shrink by the weight of the old peak.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from vgfserve.compiler.element_types import FP32
from vgfserve.compiler.ir import Node
from vgfserve.compiler.kernels.context import KernelContext
from vgfserve.compiler.kernels.contraction import stored_at
from vgfserve.compiler.kernels.elements import Lanes
from vgfserve.compiler.kernels.evaluate import Evaluator
from vgfserve.compiler.kernels.index import Index, unflatten
from vgfserve.compiler.schedule.attention.problem import Sizes, is_masked
from vgfserve.spirv.enums import Glsl
from vgfserve.spirv.values import Value

# A peak starts finite, so that a score of -inf has the weight 0 even if it is a row's first.
LOWEST_PEAK = float(np.finfo(np.float32).min)


class Attention:
    """Groups are numbered through all requests, and rows through all the heads of a group."""

    def __init__(self, context: KernelContext) -> None:
        assert context.group.anchor is not None
        self._context, self._node = context, context.group.anchor
        self._evaluator = Evaluator(context)
        self.sizes = Sizes.of(context.group)
        self.queries, self.keys, self.values, self._bias, self._keep, self._fill = self._node.inputs
        self.is_masked = is_masked(context.group)

    def read(self, operand: Node, group: Index, rows: Sequence[Index], start: Index, count: int) -> Lanes:
        """The same neighbouring elements of each of some queries, keys or values."""
        prefix = divmod(group, self._node.shape[1])
        points = [
            (*prefix, *unflatten(row, operand.shape[2:-1]), start + lane)
            for row in rows
            for lane in range(count)
        ]
        return self._evaluator.read(operand, points)

    def scores(
        self, products: Sequence[Value], group: Index, row: Index, keys: Sequence[Index]
    ) -> list[Value]:
        """Without masks these are the bare products, and `weight` applies the scale."""
        if not self.is_masked:
            return list(products)
        request, group = divmod(group, self._node.shape[1])
        prefix = (request, *unflatten(group * self.sizes.rows + row, self._node["shape"][1:-1]))
        biases, keeps, fills = (
            self._evaluator.read(mask, [(*prefix, key) for key in keys]).values
            for mask in (self._bias, self._keep, self._fill)
        )
        return [
            keep.select(product.multiply_add(self._node["scale"], bias), fill)
            for product, bias, keep, fill in zip(products, biases, keeps, fills, strict=True)
        ]

    def weight(self, score: Value, peak: Value) -> Value:
        # Subtracting first is exact near the peak, however large that is.
        factor = math.log2(math.e) * (1 if self.is_masked else self._node["scale"])
        return ((score - peak) * factor).glsl(Glsl.EXP_2)

    def normaliser(self, total: Value) -> Value:
        """The factor of a row's result. Its weights sum to 0 only if all of its scores are -inf."""
        return total.equals(0).select(0.0 if self._node["guarded"] else math.nan, 1 / total)

    def write(self, group: Index, row: Index, start: Index, results: Sequence[Value]) -> None:
        """Runs the epilogue on neighbouring results of a row, and stores them."""
        context, sizes = self._context, self.sizes
        first = (group * sizes.rows + row) * sizes.width + start
        offsets = [stored_at(context.group, first + lane) for lane in range(len(results))]
        evaluator = Evaluator(context)
        evaluator.known[self._node] = lambda _: Lanes(FP32, results)
        evaluator.write(context.group.results, offsets)

    def nearest_keys(self, first: Index, count: int) -> list[Index]:
        """Keys from `first`, a multiple of `count`. Those past the end repeat others, in aligned runs."""
        run = math.gcd(count, self.sizes.keys)
        starts = (
            self._context.clamp((first + i) // run, self.sizes.keys // run) for i in range(0, count, run)
        )
        return [start * run + lane for start in starts for lane in range(run)]

    def without_excess(self, scores: Sequence[Value], first: Index) -> list[Value]:
        """Masks the scores of keys past the end."""
        inside = self._context.inside
        return [inside(first + i, self.sizes.keys).select(x, -math.inf) for i, x in enumerate(scores)]


def pairwise(combine: Callable[[Value, Value], Value], values: Sequence[Value]) -> Value:
    """A tree keeps the chain of dependent instructions short."""
    if len(values) == 1:
        return values[0]
    half = len(values) // 2
    return combine(pairwise(combine, values[:half]), pairwise(combine, values[half:]))
