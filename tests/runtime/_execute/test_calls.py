"""`Session.call`: PyTorch's order, shapes and types, and what it makes of its arguments."""

import numpy as np
import pytest

from tests.support.programs import assert_results, load_case
from tests.support.workloads import TENSOR, add_graph, adder, load, sandwich, sandwich_answer
from vgfserve.runtime import (
    CompiledExecution,
    InvalidInputError,
    Session,
    UnsupportedError,
    UsageError,
    Workload,
    hosting,
)
from vgfserve.vgf import VgfBuilder

A = np.array([[1, 2, 3], [4, 5, 6]], np.float32)
B = np.array([[7, -8, 9], [-10, 20, 40]], np.float32)


def program(name, family="programs"):
    return Workload.from_vgf(load_case(family, name).program)


@pytest.fixture(scope="module")
def reordered(context):
    """It gives (b.relu() - a, a * 2), from one delegate that takes b first."""
    with Session(context, program("reordered")) as session:
        yield session


@pytest.fixture(scope="module")
def classifier(context):
    with Session(context, program("classifier")) as session:
        yield session


def test_call_has_pytorchs_order_while_run_keeps_the_delegates_names(reordered):
    expected = np.maximum(B, 0) - A, A * 2

    assert_results(reordered.call(A, B), expected)
    outputs = reordered.run({"input_1": A, "input_0": B})
    assert_results([outputs["output_0"], outputs["output_1"]], expected)
    assert [each.name for each in reordered.workload.inputs] == ["input_1", "input_0"]


def test_run_takes_a_whole_program_in_pytorchs_order(classifier):
    call = load_case("programs", "classifier").calls[0]

    outputs = classifier.run({"input_1": call.arguments[1], "input_0": call.arguments[0]})

    assert list(outputs) == ["output_0", "output_1"]
    assert_results(list(outputs.values()), call.results)


def test_a_vgf_takes_its_inputs_in_the_files_order(context):
    builder = VgfBuilder()
    for name, addend in ("z", 1), ("a", 100):
        source = builder.input(name, np.int32, [2], **TENSOR)
        target = builder.output(f"{name}_plus", np.int32, [2], **TENSOR)
        add_graph(builder, name, source, target, np.full(2, addend))
    with Session(context, load(builder)) as session:
        assert list(session.workload.methods) == ["forward"]
        assert [each.tolist() for each in session.call([1, 2], [3, 4])] == [[2, 3], [103, 104]]


def test_a_vgf_with_shaders_takes_a_batch_and_has_sequences(any_context):
    x = np.arange(12, dtype=np.int32).reshape(3, 4)
    with Session(any_context, sandwich()) as session, session.sequence() as sequence:
        assert_results(session.call(x), [np.stack([sandwich_answer(row) for row in x]).astype(np.int32)])
        assert_results(sequence.call(x[1]), [sandwich_answer(x[1]).astype(np.int32)])


@pytest.mark.parametrize(
    "disguise",
    [
        np.asfortranarray,
        lambda x: np.repeat(x, 2, axis=-1)[..., ::2],
        lambda x: x[::-1].copy()[::-1],
        lambda x: x.astype(">f4"),
        np.ndarray.tolist,
    ],
    ids=["fortran", "gaps", "backwards", "big-endian", "list"],
)
def test_only_an_arguments_values_matter(reordered, disguise):
    for a, b in (A, B), (np.stack([A, B, A]), np.stack([B, A, A])):
        assert_results(reordered.call(disguise(a), disguise(b)), [np.maximum(b, 0) - a, a * 2])


def test_python_numbers_are_arguments(context):
    call = load_case("programs", "numbers_as_arguments").calls[0]
    with Session(context, program("numbers_as_arguments")) as session:
        assert_results(session.call(call.arguments[0], 2, 0.1, True), call.results)
        with pytest.raises(InvalidInputError, match="argument 1 must be 2"):
            session.call(call.arguments[0], 3, 0.1, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([A], r"expected 2 arguments, got 1; the method is forward\(float32\[2, 3\], float32\[2, 3\]\) ->"),
        ([A, B, B], "expected 2 arguments, got 3"),
        ([A, B.astype(float)], r"argument 1 is float64\[2, 3\], but float32\[2, 3\] is expected"),
        ([A.T, B], r"argument 0 is float32\[3, 2\]"),
        ([A[None], B], "a batch needs a leading axis of one length on every argument"),
        ([A[None][:0], B[None][:0]], r"argument 0 is float32\[0, 2, 3\]"),
        ([A, [[1, 2, 3], [4]]], "argument 1 cannot be read as an array"),
        ([A, [[1e60] * 3] * 2], r"argument 1 is float32, which cannot hold 1e\+60"),
        ([A, None], r"argument 1 is object\[\]"),
    ],
)
def test_wrong_arguments_are_refused_by_position(reordered, arguments, message):
    with pytest.raises(InvalidInputError, match=message):
        reordered.call(*arguments)


@pytest.mark.parametrize("value", [0.5, 2**31, float("nan")])
def test_a_number_that_an_integer_argument_cannot_hold_is_refused(context, value):
    with Session(context, adder()) as session, pytest.raises(InvalidInputError, match="int32, which cannot"):
        session.call([1, 2, 3, value])


def test_a_method_must_be_named_rightly(reordered):
    for name in "decode", "":
        with pytest.raises(InvalidInputError, match=f"no method '{name}'; it has 'forward'"):
            reordered.call(A, B, method=name)
    with pytest.raises(UsageError, match="by its name"):
        reordered.call(A, B, method=None)


def test_run_needs_a_forward(context):
    with Session(context, program("prefill_and_decode")) as session:
        assert session.workload.inputs == ()
        with pytest.raises(
            InvalidInputError, match="no 'forward' to run; `call` can run 'decode', 'prefill'"
        ):
            session.run({})


def test_an_index_out_of_range_names_its_row_and_spoils_no_later_call(classifier):
    good, bad, _ = load_case("programs", "classifier").calls
    rows = [good.arguments] * 33 + [bad.arguments]

    with pytest.raises(InvalidInputError, match=r"^row 33: .*an index is outside \[0, 9\]"):
        classifier.call(*map(np.stack, zip(*rows, strict=True)))

    # The bad index is still in the execution's second row, which is now padding.
    results = classifier.call(*map(np.stack, zip(*rows[:33], strict=True)))
    assert_results(results, [np.stack([each] * 33) for each in good.results])


def test_one_delegate_with_dynamic_shapes_is_called_at_any_size(context):
    with Session(context, program("dynamic_delegate", "sequences")) as session:
        assert [each.shape for each in session.workload.methods["forward"].arguments] == [(-1, 2)] * 2
        for a, b in (A.T, B.T), (A[:, :2], B[:, :2]):
            assert_results(session.call(a, b), [b - a])
            assert_results([session.run({"input_1": a, "input_0": b})["output_0"]], [b - a])


def test_dynamic_shapes_that_only_run_can_take_say_so(context):
    with Session(context, program("dynamic_and_repeated", "sequences")) as session:
        assert_results([session.run({"input_1": A.T, "input_0": B.T})["output_0"]], [(B - A).T])
        assert not session.workload.methods
        with pytest.raises(UnsupportedError, match="only `run` can run this file, since it has dynamic"):
            session.call(A.T, B.T)


def test_the_data_graph_back_end_only_runs_one_delegate(graph_context):
    with Session(graph_context, program("reordered")) as session:
        assert_results([session.run({"input_1": A, "input_0": B})["output_1"]], [A * 2])
        with pytest.raises(UnsupportedError, match="need the compute back end"):
            session.call(A, B)
    with Session(graph_context, program("running_total")) as session:
        for attempt in session.sequence, session.configure, lambda: session.call([[1, 2, 3, 4]]):
            with pytest.raises(UnsupportedError, match="need the compute back end"):
                attempt()


def test_weights_are_stored_once_for_all_methods_and_batch_sizes(context):
    embedding_and_head = 4 * (10 * 8 + 8 * 10)
    with CompiledExecution(context, program("prefill_and_decode")) as compiled:
        compiled.compile(method="prefill")
        first = compiled.device_bytes
        for method, batch in ("prefill", 2), ("decode", 1), ("decode", 2):
            compiled.compile(batch, method=method)

        assert embedding_and_head <= first == compiled.device_bytes < 2 * embedding_and_head
        hosting.free_variants(compiled)
        assert compiled.device_bytes == 0
