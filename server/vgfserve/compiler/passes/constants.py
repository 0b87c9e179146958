"""Constant folding. Operators that have no exact fold just run."""

from functools import partial

import numpy as np

from vgfserve.compiler.ir import Graph, Node, derived_constant
from vgfserve.compiler.passes.folds import FOLDS, has_fold
from vgfserve.compiler.passes.settings import Settings

_ALWAYS_FOLDED_BYTES = 1 << 20
_MAX_GROWTH = 8  # a result much larger than its operands is cheaper to compute than to load


def fold_constants(graph: Graph, settings: Settings) -> Graph:
    spent = 0

    def fold(node: Node) -> Node | None:
        nonlocal spent
        if not (all(operand.is_constant for operand in node.inputs) and has_fold(node)):
            return None
        if node.byte_size > _ALWAYS_FOLDED_BYTES + _MAX_GROWTH * sum(x.byte_size for x in node.inputs):
            return None
        settings.budget.check_time()
        settings.budget.check_bytes(spent + node.byte_size, f"folding constants, at {node},")
        step = repr((node.operator, node.attributes))
        function = partial(FOLDS[node.operator], node)
        folded = derived_constant(step, function, node.dtype, node.shape, *node.inputs)
        spent += node.byte_size * _is_copy(folded, node.inputs[0])
        return folded

    return graph.rewrite(fold)


def _is_copy(folded: Node, source: Node) -> bool:
    """The first time, this computes the constant, so that the budget covers it."""
    result, operand = folded.contents, source.contents
    assert result is not None and operand is not None
    return result.fact("is a copy", lambda: not np.may_share_memory(result.array, operand.array))
