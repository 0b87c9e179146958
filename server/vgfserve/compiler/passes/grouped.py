"""Makes one product of a grouped convolution.

TOSA has no groups, so exporters slice the channels, convolve each slice and concatenate the results. Those
are many small kernels, and what follows them cannot be their epilogue.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from vgfserve.compiler import build
from vgfserve.compiler.ir import MAX_ELEMENTS, Graph, Node, derived_constant
from vgfserve.compiler.operators import Family, Trait, family, has_trait
from vgfserve.compiler.passes.convolutions import lower_convolution
from vgfserve.compiler.passes.merging import with_stacked_weights
from vgfserve.compiler.passes.settings import Settings

_CHANNELS = 3

Step = Sequence[Node]  # the same operation in each group


def join_groups(graph: Graph, _: Settings) -> Graph:
    readers = graph.readers()

    def join(node: Node, original: Node) -> Node | None:
        if node.operator != "CONCAT" or (len(node.shape), node["axis"]) != (_CHANNELS + 1, _CHANNELS):
            return None
        steps = _steps(original.inputs)
        if not steps or any(len(readers[part]) > 1 for step in steps[1:] for part in step):
            return None
        slices, *steps = _steps(node.inputs)
        x = _widened_slice(slices[0], slices[0].inputs[0], len(slices))
        for step in steps:
            x = _joined(step, x)
        return x

    return graph.rewrite_with_originals(join)


def _steps(parts: Step) -> list[Step]:
    """From the slices that start the groups to `parts`. Empty if those are no grouped convolution's."""
    steps = [parts]
    while not _are_neighbouring_slices(parts):
        if not _are_alike(parts) or len(parts) * parts[0].size > MAX_ELEMENTS:
            return []
        steps.append(parts := [part.inputs[0] for part in parts])
    return steps[::-1] if any(step[0].operator == "CONV2D" for step in steps) else []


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


def _are_alike(parts: Step) -> bool:
    return all(map(_keeps_groups_apart, parts)) and len(set(map(_description, parts))) == 1


def _keeps_groups_apart(node: Node) -> bool:
    if not node.inputs or not all(operand.is_constant for operand in node.inputs[1:]):
        return False
    if family(node) is Family.ELEMENTWISE:
        return node.inputs[0].shape == node.shape and not has_trait(node, Trait.LOOKS_UP)
    if node.operator == "SLICE":
        return node.inputs[0].shape[-1] == node.shape[-1]
    return node.operator == "CONV2D"


def _description(node: Node) -> Hashable:
    """All but the constants that may differ from channel to channel."""
    stacked = (1, 2) if node.operator == "CONV2D" else ()
    constants = [
        (x.dtype, x.shape, None if position in stacked or x.shape[-1] > 1 else x.contents.digest)
        for position, x in enumerate(node.inputs)
        if position and x.contents
    ]
    x = node.inputs[0]
    return (
        node.operator,
        node.dtype,
        node.shape,
        x.dtype,
        x.shape,
        *sorted(node.attributes.items()),
        *constants,
    )


def _widened_slice(first: Node, x: Node, groups: int) -> Node:
    shape = build.with_size(first.shape, -1, groups * first.shape[-1])
    return replace(first, shape=shape, inputs=(x,), attributes={**first.attributes, "size": shape})


def _joined(step: Step, x: Node) -> Node:
    """The step for all groups at once, on the channels of x."""
    first, groups = step[0], len(step)
    if first.operator == "SLICE":
        return _widened_slice(first, x, groups)
    if first.operator == "CONV2D":
        return lower_convolution(with_stacked_weights(step, x), groups)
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
