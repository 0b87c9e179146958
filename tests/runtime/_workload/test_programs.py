"""What an ExecuTorch program tells its host before anything is built: warnings and refusals."""

import numpy as np
import pytest

from tests.support import pte
from tests.support.programs import load_case
from tests.support.workloads import adder, adder_builder
from vgfserve.runtime import LimitExceededError, Limits, UnsupportedError, Workload, hosting

ADVICE = ". `call` takes and gives what the exported function does"


def program(name, family="programs"):
    return Workload.from_vgf(load_case(family, name).program)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("reordered", "arguments: input_0 is argument 1 and input_1 is argument 0"),
        ("channels_last_convolution", "input_0 and output_0 in channels-last memory order"),
    ],
)
def test_a_warning_says_where_run_contradicts_the_program(name, words):
    [warning] = hosting.warnings(program(name))
    assert words in warning
    assert warning.endswith(ADVICE)


def test_several_contradictions_point_to_call_once():
    method = pte.Method()
    unused, x, y = (method.tensor([4], [0], scalarType=3) for _ in range(3))
    method.inputs, method.outputs = [unused, x], [y, y]
    method.delegate(x, y)

    workload = Workload.from_vgf(pte.program(adder_builder().to_bytes(), method))

    assert hosting.warnings(workload) == (
        f"`run` has no input for argument 0; it has results 0 and 1 only once, as y{ADVICE}",
    )
    forward = workload.methods["forward"]
    assert (len(forward.arguments), len(forward.results), len(workload.outputs)) == (2, 2, 1)


def test_no_warning_points_to_a_call_that_cannot_run():
    contradiction, refusal = hosting.warnings(program("dynamic_and_repeated", "sequences"))
    assert contradiction.endswith("results 0 and 1 only once, as output_0")
    assert refusal.startswith("`call` cannot run it: it has dynamic shapes")


def test_a_warning_names_the_back_end_that_call_needs():
    [warning] = hosting.warnings(program("reordered"), "data-graph")
    assert warning.endswith(f"{ADVICE}, but only on the compute back end (--backend compute)")
    assert hosting.warnings(program("dropped_inputs"), "data-graph") == ()


def test_where_run_agrees_there_is_nothing_to_say():
    for workload in program("dropped_inputs"), program("classifier"), adder():
        assert (hosting.warnings(workload), hosting.refusals(workload)) == ((), [])


def test_methods_that_return_constants_are_metadata():
    workload = program("decoder")
    assert list(workload.methods) == ["forward"]
    assert workload.metadata == {"get_max_seq_len": (8,), "get_eos_ids": (2, 9), "get_name": ("toy",)}
    assert [(each.dtype, each.shape) for each in workload.state] == [(np.float32, (1, 8, 8))]


def test_all_refusals_come_in_one_list():
    methods = [pte.Method(name) for name in ("encode", "decode")]
    for method in methods:
        x, between, y = (method.planned([4], 16 * i, dim_order=[0]) for i in range(3))
        method.inputs, method.outputs = [x], [y]
        method.kernel("custom::first.out", x, between, between)
        method.kernel("custom::second.out", between, y, y)

    with pytest.raises(UnsupportedError) as raised:
        hosting.check_methods(Workload.from_vgf(pte.program(b"", *methods)), "data-graph")

    _, back_end, *reasons = str(raised.value).split("\n- ")
    assert "need the compute back end" in back_end
    assert [each.partition(" is not supported")[0] for each in reasons] == [
        f"method {method.name!r}: custom::{name}.out" for method in methods for name in ("first", "second")
    ]


def test_a_limit_holds_for_a_method_that_was_lowered_without_it():
    workload = program("classifier")
    assert hosting.refusals(workload) == []
    with pytest.raises(LimitExceededError, match="operators"):
        hosting.refusals(workload, limits=Limits(max_operators=2))
