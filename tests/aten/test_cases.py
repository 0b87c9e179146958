"""Runs every exported case on the device, and compares its results with PyTorch's."""

import re

import numpy as np
import pytest

from tests.aten.archive import families
from tests.support.programs import assert_results, load_case, load_family
from vgfserve.runtime import InvalidInputError, Session, UnsupportedError, Workload, hosting

CASES = [
    pytest.param(family, name, id=f"{family}/{name}") for family in families() for name in load_family(family)
]


@pytest.mark.parametrize(("family", "name"), CASES)
def test_case(context, family, name):
    case = load_case(family, name)
    if case.refused:
        with pytest.raises(UnsupportedError, match=re.escape(case.refused)):
            hosting.check_methods(Workload.from_vgf(case.program), context.backend)
        return
    with Session(context, Workload.from_vgf(case.program)) as session:
        if case.has_state or not all(call.arguments for call in case.calls):
            check_in_order(session, case.calls, case.tolerance)
            return
        # Compiling takes most of the time, so a method's calls run only together.
        for method in dict.fromkeys(call.method for call in case.calls):
            calls = [call for call in case.calls if call.method == method]
            check = check_failing_batch if any(call.fails for call in calls) else check_batch
            check(session, calls * 2 if len(calls) == 1 else calls, case.tolerance)


def check_in_order(session, calls, tolerance):
    """A call that fails ends its sequence, so the others are then repeated on a new one."""
    sequence, succeeded = session.sequence(), []
    for call in calls:
        if call.fails:
            with pytest.raises(InvalidInputError, match=re.escape(call.fails)):
                sequence.call(*call.arguments, method=call.method)
            sequence, due = session.sequence(), succeeded
        else:
            succeeded.append(call)
            due = [call]
        for each in due:
            assert_results(sequence.call(*each.arguments, method=each.method), each.results, tolerance)


def check_batch(session, calls, tolerance):
    results = session.call(*stacked(calls), method=calls[0].method)
    for row, call in enumerate(calls):
        assert_results([result[row, ...] for result in results], call.results, tolerance)


def check_failing_batch(session, calls, tolerance):
    """A call that fails must leave the others as they are, which only a staged execution shows."""
    execution = session.stage(len(calls), method=calls[0].method)
    for target, argument in zip(execution.inputs.values(), stacked(calls), strict=True):
        target[...] = argument
    execution.submit()
    execution.wait()
    failures = execution.failures()
    assert sorted(failures) == [row for row, call in enumerate(calls) if call.fails]
    for row, call in enumerate(calls):
        if call.fails:
            assert call.fails in str(failures[row])
        else:
            assert_results([each[row, ...] for each in execution.outputs.values()], call.results, tolerance)


def stacked(calls):
    return map(np.stack, zip(*(call.arguments for call in calls), strict=True))
