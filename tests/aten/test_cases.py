"""Runs every exported case on the device, and compares its results with PyTorch's."""

import re

import numpy as np
import pytest

from tests.aten.archive import families
from tests.aten.runner import RowError, open_program
from tests.support.programs import assert_results, load_case, load_family
from vgfserve.compiler import CompileError

CASES = [
    pytest.param(family, name, id=f"{family}/{name}") for family in families() for name in load_family(family)
]


@pytest.mark.parametrize(("family", "name"), CASES)
def test_case(context, family, name):
    case = load_case(family, name)
    if case.refused:
        with pytest.raises(CompileError, match=re.escape(case.refused)), open_program(context, case.program):
            pass
        return
    with open_program(context, case.program) as run:
        # Compiling takes most of the time, so a method's calls run only together, where they can.
        if case.has_state or not all(call.arguments for call in case.calls):
            for call in case.calls:
                check_alone(run, call, case.tolerance)
        else:
            for method in dict.fromkeys(call.method for call in case.calls):
                calls = [call for call in case.calls if call.method == method]
                check_batch(run, calls * 2 if len(calls) == 1 else calls, case.tolerance)


def check_alone(run, call, tolerance):
    if call.fails:
        with pytest.raises(RowError, match=re.escape(call.fails)):
            run(*call.arguments, method=call.method)
    else:
        assert_results(run(*call.arguments, method=call.method), call.results, tolerance)


def check_batch(run, calls, tolerance):
    """A call that fails must leave the others as they are."""
    arguments = map(np.stack, zip(*(call.arguments for call in calls), strict=True))
    try:
        results, messages = run(*arguments, method=calls[0].method), [None] * len(calls)
    except RowError as error:
        results, messages = error.results, error.messages
    for row, (call, message) in enumerate(zip(calls, messages, strict=True)):
        if call.fails:
            assert call.fails in (message or "")
        else:
            assert message is None
            assert_results([result[row, ...] for result in results], call.results, tolerance)
