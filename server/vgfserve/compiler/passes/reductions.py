"""Makes one reduction of two over neighbouring axes, as in a mean over height and then width."""

from dataclasses import replace

from vgfserve.compiler import build
from vgfserve.compiler.groups import Rows
from vgfserve.compiler.ir import Graph, Node
from vgfserve.compiler.operators import OPERATORS, Trait, has_trait
from vgfserve.compiler.passes.settings import Settings
from vgfserve.compiler.precision import Precision


def merge_reductions(graph: Graph, settings: Settings) -> Graph:
    may_reorder = settings.options.precision is not Precision.STRICT
    readers = graph.readers()
    shared: set[Node] = set()

    def merge(node: Node, original: Node) -> Node:
        if has_trait(node, Trait.IDEMPOTENT) or (
            OPERATORS[node.operator].neutral is not None and (may_reorder or not node.dtype.is_float)
        ):
            node = _merged(node, shared) or node
        if len(readers[original]) > 1:
            shared.add(node)
        return node

    return graph.rewrite_with_originals(merge)


def _merged(second: Node, shared: set[Node]) -> Node | None:
    first = second.inputs[0]
    while first.operator == "RESHAPE" and first not in shared:
        first = first.inputs[0]
    if first in shared or first.operator != second.operator:
        return None
    if {**first.attributes, "axis": 1} != {**second.attributes, "axis": 1}:
        return None
    a, b = Rows.of(first), Rows.of(second)
    if a.outer != b.outer and a.inner != b.inner:
        return None
    x = build.reshape(first.inputs[0], b.outer, a.length * b.length, b.inner)
    merged = replace(
        second, shape=(b.outer, 1, b.inner), inputs=(x,), attributes={**second.attributes, "axis": 1}
    )
    return build.reshape(merged, *second.shape)
