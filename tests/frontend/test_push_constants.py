"""The front end checks push constants from a description alone, and must agree with the runtime."""

import itertools

import numpy as np
import pytest

from vgfserve.errors import InvalidRequestError
from vgfserve.frontend.layouts import check_push_constants
from vgfserve.protocol.models import Executable, Method
from vgfserve.runtime import InvalidInputError, Workload
from vgfserve.signatures import executable_key
from vgfserve.vgf import VgfBuilder


def workload_of(steps):
    builder = VgfBuilder()
    x = builder.input("x", np.float32, [4])
    for index, step in enumerate(steps):
        y = builder.output(f"y{index}", np.float32, [4])
        builder.shader(
            step.name,
            None,
            inputs=[x],
            outputs=[y],
            dispatch=[1],
            push_constants=step.push_constant_bytes or (),
        )
    return Workload.from_vgf(builder.to_bytes())


def outcome(error_type, check, *arguments):
    try:
        return check(*arguments) or {}
    except error_type as error:
        return str(error)


@pytest.mark.parametrize(
    "sizes",
    [[("a", 0)], [("a", 4), ("b", 8)], [("a", 0), ("b", 4)], [("a", 4), ("a", 4)], [("1", 4), ("b", 8)]],
    ids=["none", "both", "one", "same-name", "numeral-as-name"],
)
def test_results_and_messages_are_the_runtimes(sizes):
    steps = tuple(Executable(name, False, size) for name, size in sizes)
    workload, names = workload_of(steps), [step.name for step in steps]
    kinds = set()
    for count in range(4):
        for keys in itertools.permutations(["a", "b", "0", "1", "2", "c"], count):
            for payloads in itertools.product([b"", b"four", b"eight..."], repeat=count):
                given = dict(zip(keys, payloads, strict=True))
                keyed = {executable_key(key, names): payload for key, payload in given.items()}
                expected = outcome(InvalidInputError, workload.check_push_constants, keyed)
                assert (
                    outcome(InvalidRequestError, check_push_constants, Method((), (), steps), given)
                    == expected
                ), given
                kinds.add(type(expected))
    assert kinds == {dict, str}
