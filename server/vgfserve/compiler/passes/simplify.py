"""Removes work that changes nothing, or that is done twice."""

from collections.abc import Hashable
from dataclasses import replace

from vgfserve.compiler import build
from vgfserve.compiler.arrangement import Arrangement
from vgfserve.compiler.ir import Graph, Node
from vgfserve.compiler.passes.settings import Settings

_COMPARED_BYTES = 1024  # larger constants are still stored once, by digest


def simplify_views(graph: Graph, _: Settings) -> Graph:
    return graph.rewrite(_simplify)


def _simplify(node: Node) -> Node:
    match node.operator, node.inputs:
        case "TRANSPOSE", [x]:
            if x.operator == "TRANSPOSE":
                perms = tuple(x["perms"][axis] for axis in node["perms"])
                return _simplify(replace(node, inputs=x.inputs, attributes={"perms": perms}))
            if x.operator == "RESHAPE" and (merged := _merge_transposes(x.inputs[0], node)):
                return merged
            moved = [axis for axis in node["perms"] if x.shape[axis] > 1]
            if moved == sorted(moved):
                return _simplify(replace(node, operator="RESHAPE", attributes={"shape": node.shape}))
        case "RESHAPE", [x]:
            source = x.inputs[0] if x.operator == "RESHAPE" else x
            reshaped = build.reshape(source, *node.shape)
            return source if reshaped is source else replace(reshaped, origin=node.origin)
        case (("SLICE" | "PAD" | "TILE" | "CONCAT" | "CAST"), [x, *_]):
            if (x.dtype, x.shape) == (node.dtype, node.shape):
                return x
    return node


def _merge_transposes(first: Node, second: Node) -> Node | None:
    """One transpose, or none, for two that have a reshape between them."""
    if first.operator != "TRANSPOSE":
        return None
    arrangement: Arrangement | None = Arrangement.original(first.size)
    for step in first, second:
        arrangement = arrangement and arrangement.transposed(step.inputs[0].shape, step["perms"])
    if arrangement is None:
        return None
    shape, perms = arrangement.as_transpose()
    x = first.inputs[0]
    if len(perms) > 1:
        x = replace(build.transpose(_simplify(build.reshape(x, *shape)), *perms), origin=second.origin)
    return _simplify(build.reshape(x, *second.shape))


def merge_common_subexpressions(graph: Graph, _: Settings) -> Graph:
    return merge_equal_nodes(graph)


def merge_equal_nodes(graph: Graph) -> Graph:
    seen: dict[Hashable, Node] = {}

    def merge(node: Node) -> Node:
        if node.inputs:
            content: Hashable = (node.inputs, tuple(sorted(node.attributes.items())))
        elif node.contents is not None and node.byte_size <= _COMPARED_BYTES:
            content = node.contents.digest
        else:
            return node
        return seen.setdefault((node.operator, node.dtype, node.shape, content), node)

    return graph.rewrite(merge)
