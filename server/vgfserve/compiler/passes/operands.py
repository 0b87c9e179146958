"""Gives parameters such as zero points the rank of the data, so that they are ordinary broadcast operands."""

from dataclasses import replace

from vgfserve.compiler import build
from vgfserve.compiler.ir import Graph, Node
from vgfserve.compiler.operators import OPERATORS, Family, family
from vgfserve.compiler.operators.attributes import NEAREST
from vgfserve.compiler.passes.settings import Settings


def normalise_operands(graph: Graph, _: Settings) -> Graph:
    return graph.rewrite(_normalise)


def _normalise(node: Node) -> Node:
    first = OPERATORS[node.operator].parameters
    if first is not None and family(node) is not Family.COMPOSITE:
        parameters = (build.along_last_axis(operand, len(node.shape)) for operand in node.inputs[first:])
        node = replace(node, inputs=(*node.inputs[:first], *parameters))
    match node.operator:
        case "IDENTITY":
            return node.inputs[0]
        case "RESIZE":  # one mode is a view, and the other a window
            operator = "RESIZE_NEAREST" if node["mode"] == NEAREST else "RESIZE_BILINEAR"
            attributes = {name: node[name] for name in OPERATORS[operator].node_attributes}
            return replace(node, operator=operator, attributes=attributes)
        case "ARGMAX":  # keeps its axis, like the other reductions
            kept = build.with_size(node.inputs[0].shape, node["axis"], 1)
            return build.reshape(replace(node, operator="REDUCE_ARGMAX", shape=kept), *node.shape)
    return node
