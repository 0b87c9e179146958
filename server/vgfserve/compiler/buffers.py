"""What a kernel binds to reach a tensor. All the versions of a state share one buffer."""

from typing import NamedTuple

from vgfserve.compiler.build import round_up
from vgfserve.compiler.ir import Node
from vgfserve.compiler.operators import Trait, has_trait
from vgfserve.compiler.program import Space, slot_bytes


class StateBuffer(NamedTuple):
    """All the slots of one state tensor, or the list of the requests' slots."""

    space: Space
    number: int
    size: int

    def __repr__(self) -> str:
        return f"state tensor {self.number}" if self.space is Space.STATE else "the list of slots"


Buffer = Node | StateBuffer


def is_in_slot(node: Node) -> bool:
    return has_trait(node, Trait.IN_SLOT)


def slot_stride(version: Node) -> int:
    """In elements. Like the functions below, it takes nodes that have the request axis."""
    return slot_bytes(version.byte_size // version.shape[0]) // version.dtype.size


def buffer_of(node: Node, slots: int) -> Buffer:
    if not is_in_slot(node):
        return node
    return StateBuffer(Space.STATE, node["index"], slots * slot_stride(node) * node.dtype.size)


def slot_list(version: Node) -> StateBuffer:
    return StateBuffer(Space.SLOTS, 0, 4 * version.shape[0])


def buffers_for(node: Node, slots: int) -> set[Buffer]:
    """All that it takes to load or store a tensor."""
    if node.uniform_value is not None:
        return set()
    return {buffer_of(node, slots), slot_list(node)} if is_in_slot(node) else {node}


def stored_bytes(buffer: Buffer) -> int:
    if isinstance(buffer, StateBuffer):
        return buffer.size
    strides = buffer.strides
    return round_up(strides[0] * buffer.shape[0] * buffer.dtype.size if strides else buffer.byte_size, 4)
