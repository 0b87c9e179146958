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


def stacked(rows):
    return [np.stack(each) for each in zip(*rows, strict=True)]


@pytest.mark.parametrize(("family", "name"), CASES)
def test_case(context, family, name):
    case = load_case(family, name)
    if case.refused:
        with pytest.raises(CompileError, match=re.escape(case.refused)), open_program(context, case.program):
            pass
        return
    with open_program(context, case.program) as run:
        for call in case.calls:
            if call.fails:
                with pytest.raises(RowError, match=re.escape(call.fails)):
                    run(*call.arguments, method=call.method)
            else:
                assert_results(run(*call.arguments, method=call.method), call.results, case.tolerance)
        method = case.calls[0].method
        calls = [call for call in case.calls if call.method == method and call.arguments and not call.fails]
        if calls and not case.has_state:
            rows = calls * 2 if len(calls) == 1 else calls
            results = run(*stacked(call.arguments for call in rows), method=method)
            assert_results(results, stacked(call.results for call in rows), case.tolerance)
