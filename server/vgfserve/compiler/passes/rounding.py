"""Marks the nodes that need not round as written, because they end as fp16 and decide nothing."""

from dataclasses import replace

from vgfserve.compiler.element_types import FP16, FP32
from vgfserve.compiler.ir import Graph, Node
from vgfserve.compiler.operators import Family, family
from vgfserve.compiler.passes.settings import Settings
from vgfserve.compiler.precision import Precision

_COMPUTING = (Family.ELEMENTWISE, Family.REDUCTION)
# A softmax starts with REDUCE_MAX, and counts on fp16's rounding to let a mask swallow the scores.
_STEPS = frozenset({"CEIL", "FLOOR", "FMOD", "REDUCE_MAX", "ROUND", "TRUNC"})


def relax_rounding(graph: Graph, settings: Settings) -> Graph:
    # A relaxed value is rounded when it is stored, which takes a conversion that is known to round well.
    if settings.options.precision is Precision.STRICT or not settings.target.rounds_halves:
        return graph
    deciding: set[Node] = set()  # the last bit of these may turn into a whole step, or be seen
    staying_wide = {*graph.outputs, *graph.updates}  # these are used before anything narrows them to fp16
    relaxed: set[Node] = set()
    for node in reversed(graph.nodes()):
        if family(node) not in (*_COMPUTING, Family.VIEW):
            staying_wide.update(node.inputs)
        elif node in deciding or node.dtype not in (FP16, FP32) or node.operator in _STEPS:
            deciding.update(node.inputs)
        elif node.dtype is FP32 and node in staying_wide:
            # Whoever widens an fp16 value for good expects one that fp16 can hold.
            for operand in node.inputs:
                (staying_wide if operand.dtype is FP32 else deciding).add(operand)
        elif family(node) in _COMPUTING and any(x.dtype.is_float for x in node.inputs):
            relaxed.add(node)
    return graph.rewrite_with_originals(
        lambda node, original: replace(node, is_relaxed=True) if original in relaxed else None
    )
