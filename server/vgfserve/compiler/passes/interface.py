"""Fits the graph to the buffers that it is called with."""

from dataclasses import replace
from itertools import zip_longest
from typing import Any

from vgfserve.compiler import build
from vgfserve.compiler.errors import InvalidGraphError
from vgfserve.compiler.ir import Graph, Node
from vgfserve.compiler.options import Strides
from vgfserve.compiler.passes.settings import Settings


def isolate_interface(graph: Graph, settings: Settings) -> Graph:
    """Gives each output a node of its own, and inputs and outputs their `strides`, in elements."""
    strided = {
        node: replace(node, attributes=_strides(node, strides))
        for node, strides in zip(graph.inputs, settings.options.input_strides, strict=False)
    }
    graph = graph.rewrite(strided.get)
    outputs: dict[Node, None] = {}
    for node, strides in zip_longest(graph.outputs, settings.options.output_strides):
        if strides or not node.inputs or node in outputs:
            node = Node("RESHAPE", node.dtype, node.shape, (node,), _strides(node, strides))
        outputs[node] = None
    return Graph(graph.inputs, tuple(outputs))


def _strides(node: Node, strides: Strides) -> dict[str, Any]:
    if not strides:
        return {}
    inner_sizes = [size * stride for size, stride in zip(node.shape[1:], strides[1:], strict=False)]
    if len(strides) != len(node.shape) or any(
        stride % node.dtype.size or stride < inner
        for stride, inner in zip(strides, [*inner_sizes, node.dtype.size], strict=True)
    ):
        raise InvalidGraphError(f"the byte strides {list(strides)} do not fit {node.dtype}{list(node.shape)}")
    return {"strides": tuple(stride // node.dtype.size for stride in strides)}


def add_request_axis(graph: Graph, settings: Settings) -> Graph:
    """Gives every tensor a new first axis: the batch, or 1 where the tensor is the same for all requests."""
    batch = settings.options.batch

    def extend(node: Node) -> Node:
        requests = batch if node.operator == "INPUT" else max((x.shape[0] for x in node.inputs), default=1)
        attributes = dict(node.attributes)
        if "axis" in attributes:
            attributes["axis"] += 1
        if "perms" in attributes:
            attributes["perms"] = (0, *(axis + 1 for axis in node["perms"]))
        if "strides" in attributes:
            attributes["strides"] = (node["strides"][0] * node.shape[0], *node["strides"])
        for offsets in attributes.keys() & {"start", "before"}:
            attributes[offsets] = (0, *node[offsets])
        data = None if node.data is None else node.data[None]
        return replace(node, shape=(requests, *node.shape), attributes=attributes, data=data)

    def repeat(node: Node) -> Node:
        if node.shape[0] == batch:
            return node
        strides = {key: node[key] for key in node.attributes.keys() & {"strides"}}
        return replace(build.tile(node, (batch, *node.shape[1:])), attributes=strides)

    graph = graph.rewrite(extend)
    return Graph(graph.inputs, tuple(map(repeat, graph.outputs)))
