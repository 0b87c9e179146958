"""How operators carry an order of axes between their operands and their result.

An order lists a tensor's axes from the outermost in memory to the innermost. It leaves out those of size 1,
so tensors with equal orders differ by a reshape at most.
"""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace

from vgfserve.compiler.ir import Node, Shape
from vgfserve.compiler.operators import Family, Trait, family, has_trait

Order = tuple[int, ...]

_VIEWS = ("CONCAT", "PAD", "RESHAPE", "REVERSE", "SLICE", "TILE", "TRANSPOSE")


def takes_any_order(node: Node) -> bool:
    return family(node) in (Family.ELEMENTWISE, Family.REDUCTION) or node.operator in _VIEWS


def follows_order(node: Node, position: int) -> bool:
    """False of a table, which has axes of its own."""
    return position == 0 or not has_trait(node, Trait.LOOKS_UP)


def within(axes: Iterable[int], shape: Shape) -> Order:
    return tuple(axis for axis in axes if shape[axis] > 1)


def natural_order(shape: Shape) -> Order:
    return within(range(len(shape)), shape)


def spanned_axes(node: Node) -> Order:
    """The axes that a node must put in order: its own, and those that it reduces or slices away."""
    if node.operator == "SLICE" or family(node) is Family.REDUCTION:
        return natural_order(node.inputs[0].shape)
    return natural_order(node.shape)


def operand_order(node: Node, order: Order, position: int) -> Order | None:
    """What a node that works in this order needs of an operand. None if it cannot work in that order."""
    shape = node.inputs[position].shape
    if not follows_order(node, position):
        return natural_order(shape)
    if node.operator == "RESHAPE":
        return _reshaped(order, node.shape, shape)
    return within((node["perms"][axis] for axis in order) if node.operator == "TRANSPOSE" else order, shape)


def order_for_operand(node: Node, given: Order, position: int) -> Order | None:
    """The inverse of `operand_order`. None also if the operand lacks some of the node's axes."""
    if not follows_order(node, position):
        return None
    if node.operator == "RESHAPE":
        return _reshaped(given, node.inputs[0].shape, node.shape)
    if node.operator == "TRANSPOSE":
        return tuple(map(node["perms"].index, given))
    return given if len(given) == len(spanned_axes(node)) else None


def _reshaped(order: Order, source: Shape, target: Shape) -> Order | None:
    """Axes that a reshape merges or splits must stay together."""
    ends = [_ends(source), _ends(target)]
    cuts = sorted(set(ends[0].values()) & set(ends[1].values()))
    source_groups, target_groups = (
        {axis: next(cut for cut in cuts if cut >= end) for axis, end in each.items()} for each in ends
    )
    groups = list(dict.fromkeys(source_groups[axis] for axis in order))

    def arranged(members: dict[int, int]) -> Order:
        return tuple(axis for group in groups for axis in members if members[axis] == group)

    return arranged(target_groups) if arranged(source_groups) == order else None


def _ends(shape: Shape) -> dict[int, int]:
    """For each axis, how many positions it has together with those before it."""
    products = list(itertools.accumulate(shape, int.__mul__))
    return {axis: products[axis] for axis in natural_order(shape)}


def as_permutation(order: Order, rank: int) -> Shape:
    """The axes that the order leaves out keep their places."""
    moved = iter(order)
    return tuple(next(moved) if axis in order else axis for axis in range(rank))


def permuted(values: Sequence[int], perms: Shape) -> Shape:
    return tuple(values[axis] for axis in perms)


def with_permuted_axes(node: Node, perms: Shape, inputs: Sequence[Node]) -> Node:
    """The same operation on transposed operands. Not for RESHAPE and TRANSPOSE, which just disappear."""
    attributes = dict(node.attributes)
    for name, value in node.attributes.items():
        if name == "axis":
            attributes[name] = perms.index(value)
        elif name == "padding":
            attributes[name] = tuple(value[2 * axis + side] for axis in perms for side in range(2))
        elif name in ("start", "size", "multiples"):
            attributes[name] = permuted(value, perms)
    return replace(node, shape=permuted(node.shape, perms), inputs=tuple(inputs), attributes=attributes)
