"""Exchanges between the threads of a subgroup. All of its threads must take part."""

from vgfserve.spirv.enums import Capability, Op, Scope
from vgfserve.spirv.values import Value


def _exchange(opcode: Op, value: Value, operand: Value | int) -> Value:
    builder = value.builder
    builder.require(Capability.GROUP_NON_UNIFORM_SHUFFLE)
    operand = operand if isinstance(operand, Value) else builder.integer(operand)
    return builder.impure(opcode, value.type, builder.integer(Scope.SUBGROUP).id, value.id, operand.id)


def shuffle(value: Value, lane: Value | int) -> Value:
    """What the thread at another place in the subgroup holds."""
    return _exchange(Op.GROUP_NON_UNIFORM_SHUFFLE, value, lane)


def shuffle_xor(value: Value, mask: int) -> Value:
    """What the thread holds whose place differs from this one's in the bits of `mask`."""
    return _exchange(Op.GROUP_NON_UNIFORM_SHUFFLE_XOR, value, mask)
