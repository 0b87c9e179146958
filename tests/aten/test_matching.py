"""Which operands a delegate reads, where a call passes more than it has inputs."""

import numpy as np
import pytest

from vgfserve import pte, vgf
from vgfserve.compiler import InvalidGraphError
from vgfserve.compiler.aten.matching import Certainty, match_operands

# A letter for each kind of operand, with the type and shape that a delegate sees.
KINDS = {
    "a": (pte.Tensor(6, (2, 3), ()), np.float32, (2, 3)),
    "b": (pte.Tensor(6, (3, 2), ()), np.float32, (3, 2)),
    "c": (pte.Tensor(6, (1, 2, 3, 4), (0, 2, 3, 1)), np.float32, (1, 3, 4, 2)),
    "s": (pte.Tensor(6, (), ()), np.float32, (1,)),
    "u": (pte.Tensor(0, (2, 3), ()), np.int8, (2, 3)),
}


def match(operands, inputs, *overwritten):
    """In `inputs`, a dash is one that the converter dropped."""
    method = pte.Method("forward", tuple(KINDS[kind][0] for kind in operands), (), (), (), ())
    kept = {number: KINDS[kind][1:] for number, kind in enumerate(inputs) if kind != "-"}
    rows = tuple(
        vgf.Resource(vgf.Category.INPUT, vgf.DescriptorType.TENSOR_ARM, vgf.Format.from_dtype(dtype), shape)
        for dtype, shape in kept.values()
    )
    endpoints = tuple(vgf.Endpoint("", number, row) for row, number in enumerate(kept))
    file = vgf.VgfFile((), rows, (), (), endpoints, (), dropped_inputs=inputs.count("-"))
    return match_operands(method, range(len(operands)), file, *overwritten)


@pytest.mark.parametrize(
    ("operands", "inputs", "reads"),
    [
        ("a", "", ()),
        ("ba", "a", (1,)),
        ("au", "u", (1,)),
        ("acbs", "cs", (1, 3)),
        ("aba", "ba", (1, 2)),
        ("aaa", "a--", (0,)),
        ("aaa", "-a-", (1,)),
        ("baaa", "a--", (1,)),
        ("aaab", "-b", (3,)),
    ],
)
def test_order_and_types_show_the_operands(operands, inputs, reads):
    assert match(operands, inputs, range(len(operands))) == (reads, Certainty.KNOWN)


@pytest.mark.parametrize(
    ("operands", "inputs", "overwritten", "reads"),
    [
        ("aa", "a", {0}, (1,)),
        ("aa", "a", {1}, (0,)),
        ("aaaa", "aa", {0, 2}, (1, 3)),
        ("aab", "ab", {0, 2}, (1, 2)),
    ],
)
def test_of_like_operands_the_overwritten_are_assumed_to_be_ignored(operands, inputs, overwritten, reads):
    assert match(operands, inputs, overwritten) == (reads, Certainty.ASSUMED)


def test_the_first_set_of_overwritten_operands_that_decides_is_taken():
    assert match("aaa", "aa", set(), {1}, {0}) == ((0, 2), Certainty.ASSUMED)


@pytest.mark.parametrize(("inputs", "overwritten"), [("a", ()), ("a", {0}), ("aa", {0, 2}), ("-a", ())])
def test_other_choices_are_not_guessed(inputs, overwritten):
    assert match("aaa", inputs, overwritten).certainty is Certainty.UNKNOWN


@pytest.mark.parametrize(("operands", "inputs"), [("aa", "b"), ("abs", "ba"), ("a", "-a")])
def test_operands_that_cannot_be_the_inputs_are_damage(operands, inputs):
    with pytest.raises(InvalidGraphError, match="do not fit"):
        match(operands, inputs)
