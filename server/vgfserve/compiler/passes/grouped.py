"""Makes one product of a grouped convolution.

TOSA has no groups, so exporters slice the channels, convolve each slice and concatenate the results. Those
are many small kernels, and what follows them cannot be their epilogue.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from vgfserve.compiler import build
from vgfserve.compiler.ir import Graph, Node, derived_constant
from vgfserve.compiler.operators import Family, Trait, family, has_trait
from vgfserve.compiler.passes.convolutions import lower_convolution
from vgfserve.compiler.passes.merging import fit_a_binding, has_narrowed_weights, with_stacked_weights
from vgfserve.compiler.passes.settings import Settings

_CHANNELS = 3
_WORD = 4  # sums take this much, and so may a channel that is padded

Step = Sequence[Node]  # the same operation in each group


def join_groups(graph: Graph, settings: Settings) -> Graph:
    readers = graph.readers()

    def join(node: Node, original: Node) -> Node | None:
        if not (steps := _steps(original, readers, settings)):
            return None
        for _ in steps:  # back to the first slice, whose source may have been rewritten
            node = node.inputs[0]
        x = node.inputs[0]
        for step in steps:
            x = _joined(step, x)
        return x

    return graph.rewrite_with_originals(join)


def _steps(end: Node, readers: Mapping[Node, Sequence[Node | None]], settings: Settings) -> list[Step]:
    """From the slices that start the groups to their concatenation. Empty if `end` is no such thing."""
    if end.operator != "CONCAT" or (len(end.shape), end["axis"]) != (_CHANNELS + 1, _CHANNELS):
        return []
    parts: Step = end.inputs
    steps = [parts]
    while not _are_neighbouring_slices(parts):
        # A part with another reader would be computed twice.
        if any(len(readers[part]) > 1 for part in parts) or not _are_alike(parts, settings):
            return []
        steps.append(parts := [part.inputs[0] for part in parts])
    largest = max(len(step) * step[0].size * max(_WORD, step[0].dtype.size) for step in steps)
    layers = [step for step in steps if step[0].operator == "CONV2D"]
    is_worthwhile = layers and all(fit_a_binding(largest, layer, settings) for layer in layers)
    return steps[::-1] if is_worthwhile else []


def _are_neighbouring_slices(parts: Step) -> bool:
    first = parts[0]
    if len(parts) < 2 or any(part.operator != "SLICE" for part in parts):
        return False
    *corner, channel = first["start"]
    return all(
        (part.inputs, part.shape, part["start"])
        == (first.inputs, first.shape, (*corner, channel + index * first.shape[-1]))
        for index, part in enumerate(parts)
    )


def _are_alike(parts: Step, settings: Settings) -> bool:
    if not all(map(_can_widen, parts)) or len(set(map(_what_groups_share, parts))) > 1:
        return False
    if parts[0].operator != "CONV2D":
        return True
    # Stacking would expand weights that the file holds once, or as a single number.
    weights = {part.inputs[1].contents for part in parts if part.inputs[1].uniform_value is None}
    return len(weights) == len(parts) and len({has_narrowed_weights(part, settings) for part in parts}) == 1


def _can_widen(node: Node) -> bool:
    """Whether more channels need only longer constants. A table's axis is not the channels."""
    if not node.inputs or not all(operand.is_constant for operand in node.inputs[1:]):
        return False
    if family(node) is Family.ELEMENTWISE:
        return node.inputs[0].shape == node.shape and not has_trait(node, Trait.LOOKS_UP)
    if node.operator == "SLICE":  # a crop of rows and columns
        return node.inputs[0].shape[-1] == node.shape[-1]
    return node.operator == "CONV2D"


def _what_groups_share(node: Node) -> Hashable:
    """All but the values of weights, biases, and constants that have one for each channel."""
    stacked = (1, 2) if node.operator == "CONV2D" else ()
    constants = [
        (x.dtype, x.shape, None if position in stacked or x.shape[-1] > 1 else x.contents.digest)
        for position, x in enumerate(node.inputs)
        if position and x.contents
    ]
    x, attributes = node.inputs[0], repr(sorted(node.attributes.items()))  # which tells -0.0 from 0.0
    return node.operator, node.dtype, node.shape, x.dtype, x.shape, attributes, *constants


def _joined(step: Step, x: Node) -> Node:
    """The step for all groups at once, on the channels of x."""
    first = step[0]
    if first.operator == "SLICE":
        shape = build.with_size(first.shape, -1, len(step) * first.shape[-1])
        return replace(first, shape=shape, inputs=(x,), attributes={**first.attributes, "size": shape})
    if first.operator == "CONV2D":
        return lower_convolution(with_stacked_weights(step, x), groups=len(step))
    constants = [_side_by_side(each) for each in zip(*(part.inputs[1:] for part in step), strict=True)]
    return replace(first, shape=x.shape, inputs=(x, *constants))


def _side_by_side(constants: Sequence[Node]) -> Node:
    first = constants[0]
    if first.shape[-1] == 1:
        return first
    shape = build.with_size(first.shape, -1, len(constants) * first.shape[-1])
    return derived_constant(
        "side by side", lambda *arrays: np.concatenate(arrays, -1), first.dtype, shape, *constants
    )
