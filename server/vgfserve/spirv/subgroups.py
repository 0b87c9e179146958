"""Exchanges between the threads of a subgroup. All of its threads must take part."""

from collections.abc import Callable

from vgfserve.spirv.enums import Capability, Op, Scope
from vgfserve.spirv.values import Value


def shuffle_xor(value: Value, mask: int) -> Value:
    """What the thread holds whose place differs from this one's in the bits of `mask`."""
    builder = value.builder
    builder.require(Capability.GROUP_NON_UNIFORM_SHUFFLE)
    bits, scope = builder.integer(mask), builder.integer(Scope.SUBGROUP)
    return builder.impure(Op.GROUP_NON_UNIFORM_SHUFFLE_XOR, value.type, scope.id, value.id, bits.id)


def combine_across(combine: Callable[[Value, Value], Value], value: Value, step: int, end: int) -> Value:
    """Combines the threads that lie multiples of `step` apart, in each run of `end`. All get the result."""
    while step < end:
        value, step = combine(value, shuffle_xor(value, step)), 2 * step
    return value
