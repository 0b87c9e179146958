"""Gives parameters such as zero points the rank of the data, so that they are ordinary broadcast operands."""

from dataclasses import replace

from vgfserve.compiler import build
from vgfserve.compiler.ir import Graph, Node
from vgfserve.compiler.passes.settings import Settings

_FIRST_PARAMETER = {"MUL": 2, "NEGATE": 1, "PAD": 1, "RESCALE": 1}


def normalise_operands(graph: Graph, _: Settings) -> Graph:
    return graph.rewrite(_normalise)


def _normalise(node: Node) -> Node:
    if node.operator in _FIRST_PARAMETER:
        first = _FIRST_PARAMETER[node.operator]
        parameters = (build.along_last_axis(operand, len(node.shape)) for operand in node.inputs[first:])
        node = replace(node, inputs=(*node.inputs[:first], *parameters))
    match node.operator:
        case "IDENTITY":
            return node.inputs[0]
        case "PAD":
            return replace(node, attributes={"before": node["padding"][::2]})
        case "ARGMAX":  # keeps its axis, like the other reductions
            kept = build.with_size(node.inputs[0].shape, node["axis"], 1)
            return build.reshape(replace(node, shape=kept), *node.shape)
    return node
