"""Makes one product of those that share their input, such as attention's queries, keys and values.

One wide product fills a device better than several narrow ones, and loads the input fewer times.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from vgfserve.compiler import build
from vgfserve.compiler.ir import Graph, Node, derived_constant
from vgfserve.compiler.operators import Family, family
from vgfserve.compiler.passes.narrowing import may_fit_fp16
from vgfserve.compiler.passes.settings import Settings
from vgfserve.compiler.precision import Precision
from vgfserve.compiler.target import WIDEST_ACCESS

_REARRANGING = ("RESHAPE", "TRANSPOSE")
_LARGE_BATCH = 64
_MAX_VIEWS = 4  # between products and the input that they share


def merge_products(graph: Graph, settings: Settings) -> Graph:
    readers = graph.readers()
    siblings: dict[Hashable, list[Node]] = defaultdict(list)
    for node in readers:
        if _can_merge(node) and not _has_epilogue(node, readers):
            attributes = tuple(sorted(node.attributes.items()))
            x, weight = node.inputs[:2]
            is_narrowed = has_narrowed_weights(node, settings)
            siblings[_identity(x), weight.shape[1:], node.dtype, attributes, is_narrowed].append(node)
    family_of = {
        node: parts
        for parts in siblings.values()
        if len(parts) > 1 and fit_a_binding(sum(y.byte_size for y in parts), parts, settings)
        for node in parts
    }
    if not family_of:
        return graph
    merged: dict[Node, Node] = {}

    def merge(node: Node, original: Node) -> Node | None:
        if (parts := family_of.get(original)) is None:
            return None
        if original is parts[0]:
            merged[parts[0]] = with_stacked_weights(parts, node.inputs[0])
        start = sum(part.shape[-1] for part in parts[: parts.index(original)])
        return build.window(merged[parts[0]], -1, start, node.shape[-1])

    return graph.rewrite_with_originals(merge)


def _can_merge(node: Node) -> bool:
    return (
        node.operator == "CONV2D"
        and node.dtype.is_float
        and all(operand.is_constant for operand in node.inputs[1:])
        and node.shape[-1] * node.dtype.size % WIDEST_ACCESS == 0
    )


def _has_epilogue(node: Node, readers: Mapping[Node, Sequence[Node | None]]) -> bool:
    """Whether the product's own kernel would do work that a part of a merged one leaves to another kernel."""
    while len(set(readers[node])) == 1 and (reader := readers[node][0]):
        if reader.operator not in _REARRANGING:
            is_whole = family(reader) is Family.ELEMENTWISE and reader.size == node.size
            return is_whole or reader.operator == "MATMUL"
        node = reader
    return None in readers[node]


def _identity(node: Node) -> Hashable:
    """The same for separate but equal views of a tensor."""
    steps: list[Hashable] = []
    while node.operator in _REARRANGING and len(steps) < _MAX_VIEWS:
        steps.append((node.shape, node.attributes.get("perms")))
        node = node.inputs[0]
    return node, *steps


def fit_a_binding(request_bytes: int, products: Sequence[Node], settings: Settings) -> bool:
    """Whether a tensor of that size does, and so do the products' weights together.

    This may not depend on the batch size, since all of a model's programs share their weights.
    """
    weights = sum(y.inputs[1].byte_size for y in products)
    return max(request_bytes * _LARGE_BATCH, weights) <= settings.target.binding_span


def has_narrowed_weights(product: Node, settings: Settings) -> bool:
    """Products that differ in this stay apart, or the largest weights would decide for the smallest."""
    weight = product.inputs[1]
    return settings.options.precision is Precision.FAST and weight.dtype.is_float and may_fit_fp16(weight)


def with_stacked_weights(parts: Sequence[Node], x: Node) -> Node:
    """The first convolution, on x, with the features of all of them."""
    first = parts[0]
    _, weight, bias, *points = first.inputs
    widths = [part.shape[-1] for part in parts]
    shape = (sum(widths), *weight.shape[1:])
    weights = derived_constant(
        "stack", lambda *arrays: np.concatenate(arrays), weight.dtype, shape, *(y.inputs[1] for y in parts)
    )
    biases = derived_constant(
        f"stack as {widths}",
        lambda *arrays: np.concatenate(list(map(np.broadcast_to, arrays, widths))),
        bias.dtype,
        shape[:1],
        *(part.inputs[2] for part in parts),
    )
    return replace(first, shape=(*first.shape[:-1], sum(widths)), inputs=(x, weights, biases, *points))
