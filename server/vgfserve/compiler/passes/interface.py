"""Fits the graph to the buffers that it is called with."""

from dataclasses import replace
from itertools import zip_longest

from vgfserve.compiler import build
from vgfserve.compiler.buffers import is_in_slot
from vgfserve.compiler.errors import InvalidGraphError
from vgfserve.compiler.ir import Graph, Node, Shape
from vgfserve.compiler.operators import OPERATORS
from vgfserve.compiler.options import Strides
from vgfserve.compiler.passes.settings import Settings


def isolate_interface(graph: Graph, settings: Settings) -> Graph:
    """Gives each output a node of its own, and inputs and outputs their strides."""
    strided = {
        node: replace(node, strides=_strides(node, strides))
        for node, strides in zip(graph.inputs, settings.options.input_strides, strict=False)
    }
    graph = graph.rewrite(strided.get)
    outputs: dict[Node, None] = {}
    for node, strides in zip_longest(graph.outputs, settings.options.output_strides):
        if strides or not node.inputs or node.operator == "READ_STATE" or node in outputs:
            copy = Node("RESHAPE", node.dtype, node.shape, (node,), {"shape": node.shape})
            node = replace(copy, strides=_strides(node, strides))
        outputs[node] = None
    return replace(graph, outputs=tuple(outputs))


def _strides(node: Node, strides: Strides) -> Shape | None:
    if not strides:
        return None
    inner_sizes = [size * stride for size, stride in zip(node.shape[1:], strides[1:], strict=False)]
    if len(strides) != len(node.shape) or any(
        stride % node.dtype.size or stride < inner
        for stride, inner in zip(strides, [*inner_sizes, node.dtype.size], strict=True)
    ):
        raise InvalidGraphError(f"the byte strides {list(strides)} do not fit {node.dtype}{list(node.shape)}")
    return tuple(stride // node.dtype.size for stride in strides)


def add_request_axis(graph: Graph, settings: Settings) -> Graph:
    """Gives every tensor a new first axis: the batch, or 1 where the tensor is the same for all requests."""
    batch = settings.options.batch

    def extend(node: Node) -> Node:
        is_for_each = node.operator == "INPUT" or is_in_slot(node)
        requests = batch if is_for_each else max((x.shape[0] for x in node.inputs), default=1)
        attributes = {
            name: attribute.batching.add(node[name], requests)
            for name, attribute in OPERATORS[node.operator].node_attributes.items()
        }
        strides = node.strides and (node.strides[0] * node.shape[0], *node.strides)
        return replace(node, shape=(requests, *node.shape), attributes=attributes, strides=strides)

    def repeat(node: Node) -> Node:
        """An output that is the same for all requests is still written for each."""
        if node.shape[0] == batch:
            return node
        dense = replace(node, strides=None) if node.strides else node
        return replace(build.tile(dense, (batch, *node.shape[1:])), strides=node.strides)

    graph = graph.rewrite(extend)
    return replace(graph, outputs=tuple(map(repeat, graph.outputs)), batch=batch)
