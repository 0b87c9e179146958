"""Which of a call's operands a delegate reads.

A call also passes the operands whose values its graph ignores: the destination of `copy`, and the tensor that
`full_like` imitates. The exporter leaves those out of the graph without a trace, so only the order and types
of the others can show which they were. The converter then drops more, but keeps their numbers.
"""

from collections.abc import Container, Sequence
from enum import Enum, auto
from typing import NamedTuple

from vgfserve import pte, vgf
from vgfserve.compiler.aten.types import ELEMENT_TYPES, memory_order
from vgfserve.compiler.errors import InvalidGraphError

ADVICE = "keep aten.copy and aten.full_like out of the delegates"


class Certainty(Enum):
    KNOWN = auto()
    ASSUMED = auto()  # that the operands which the delegate ignores are those that the method overwrites
    UNKNOWN = auto()


class Match(NamedTuple):
    reads: tuple[int, ...]  # values, parallel to the file's inputs
    certainty: Certainty


def match_operands(
    method: pte.Method, operands: Sequence[int], file: vgf.VgfFile, *overwritten: Container[int]
) -> Match:
    """`overwritten` are sets of values that may be a copy's destination, the likeliest set first."""
    numbers = [each.binding for each in file.inputs] if file.dropped_inputs else range(len(file.inputs))
    rows = {number: file.resources[each.resource] for number, each in zip(numbers, file.inputs, strict=True)}
    inputs = [rows.get(number) for number in range(len(file.inputs) + file.dropped_inputs)]
    if len(operands) == len(inputs):
        return Match(tuple(operands[number] for number in numbers), Certainty.KNOWN)

    def extremes(values: Sequence[int]) -> tuple[tuple[int, ...], tuple[int, ...]] | None:
        """The earliest and the latest values that the inputs can be. Any other match lies between them."""
        first = _earliest(method, values, inputs)
        last = _earliest(method, values[::-1], inputs[::-1])[::-1]
        if len(first) < len(inputs):
            return None
        return tuple(first[number] for number in numbers), tuple(last[number] for number in numbers)

    if not (found := extremes(operands)):
        raise InvalidGraphError(
            f"it passes {len(operands)} tensors to a delegate with {len(inputs)} inputs, and they do not fit"
        )
    first, last = found
    if first == last:
        return Match(first, Certainty.KNOWN)
    settled = {one for one, other in zip(first, last, strict=True) if one == other}
    for suspects in overwritten:
        found = extremes([each for each in operands if each in settled or each not in suspects])
        if found and found[0] == found[1]:
            return Match(found[0], Certainty.ASSUMED)
    return Match(first, Certainty.UNKNOWN)


def _earliest(method: pte.Method, values: Sequence[int], inputs: Sequence[vgf.Resource | None]) -> list[int]:
    """For as many inputs as have one, the next value that fits. Any fits one that the converter dropped."""
    found: list[int] = []
    for index in values:
        if len(found) < len(inputs) and _fits(method.values[index], inputs[len(found)]):
            found.append(index)
    return found


def _fits(value: pte.Value, row: vgf.Resource | None) -> bool:
    if row is None:
        return True
    if not isinstance(value, pte.Tensor) or value.scalar_type not in ELEMENT_TYPES:
        return False
    mine, theirs = ELEMENT_TYPES[value.scalar_type].numpy, row.format.dtype
    are_integers = mine.kind in "iu" and theirs.kind in "iu"  # a graph's have no sign
    if mine != theirs and not (are_integers and mine.itemsize == theirs.itemsize):
        return False
    shape, wanted = [value.sizes[axis] for axis in memory_order(value)] or [1], row.shape or (1,)
    return len(shape) == len(wanted) and all(
        size in (-1, given) for given, size in zip(shape, wanted, strict=True)
    )
