"""Allocations that the runtime owns, binding sets, and the snapshots that are prepared from them."""

import numpy as np
import pytest

from tests.support.workloads import TENSOR, add_reversal, adder, bind_all, load, reverser, reversing_code
from vgfserve.runtime import (
    BufferBinding,
    Context,
    InvalidInputError,
    Session,
    TensorBinding,
    Tiling,
    UsageError,
)
from vgfserve.vgf import DescriptorType, VgfBuilder

X = np.int32([1, 2, 3, 4])


@pytest.fixture
def session(context):
    with Session(context, adder()) as session:
        yield session


def test_an_allocation_starts_as_zeros_and_owns_its_object_and_memory(any_context):
    before = any_context.object_count, any_context.memory_used
    with any_context.create_tensor(adder().resource("x")) as tensor:
        assert (bool(tensor.handle), bool(tensor.memory), tensor.tiling) == (True, True, Tiling.LINEAR)
        assert tensor.read().tolist() == [0, 0, 0, 0]
        tensor.write(X)
        np.testing.assert_array_equal(tensor.read(), X, strict=True)
        assert any_context.memory_used > before[1]
    assert (any_context.object_count, any_context.memory_used) == before
    with pytest.raises(UsageError, match="Allocation is closed"):
        tensor.read()


@pytest.mark.parametrize("values", [X[:3], X.astype(np.float32), 1])
def test_an_allocation_neither_converts_nor_broadcasts(context, values):
    with (
        context.create_buffer(reverser().resource("x")) as buffer,
        pytest.raises(InvalidInputError, match=r"'x' holds int32\[4\], not"),
    ):
        buffer.write(values)


def test_preparing_takes_a_snapshot(any_context):
    with Session(any_context, adder()) as session:
        bindings, old = bind_all(session)
        first = session.prepare(bindings)
        _, new = bind_all(session, bindings)
        second = session.prepare(bindings)
        old["x"].write(X)
        new["x"].write(-X)
        first.run()
        assert (old["y"].read().tolist(), new["y"].read().any()) == ([11, 22, 33, 44], False)
        second.run()
        assert (old["y"].read().tolist(), new["y"].read().tolist()) == ([11, 22, 33, 44], [9, 18, 27, 36])


def test_one_workloads_output_is_anothers_input(context, session):
    with Session(context, adder([1, 1, 1, 1])) as later:
        (bindings, own), (later_bindings, results) = bind_all(session), bind_all(later)
        later_bindings.bind_tensor("x", own["y"])
        own["x"].write(X)
        for execution in [session.prepare(bindings), later.prepare(later_bindings)]:
            execution.submit()
        assert results["y"].read().tolist() == [12, 23, 34, 45]


def test_every_public_resource_must_be_bound(context, session):
    bindings = session.create_binding_set()
    bindings.bind_tensor("x", context.create_tensor(session.workload.resource("x")))
    with pytest.raises(UsageError, match="bind 'y' before preparing"):
        session.prepare(bindings)


def test_a_resource_is_allocated_and_bound_as_its_own_kind(context, session):
    bindings, allocations = bind_all(session)
    with pytest.raises(UsageError, match="'x' is a tensor, not a storage buffer"):
        context.create_buffer(session.workload.resource("x"))
    with pytest.raises(UsageError, match="cannot be bound as a storage buffer"):
        bindings.bind_buffer("x", allocations["x"])
    with pytest.raises(UsageError, match="does not suit 'x'"):
        bindings.bind_tensor("x", context.create_buffer(reverser().resource("x")))
    for wrong in (TensorBinding(1), X):
        with pytest.raises(UsageError, match="to an Allocation or a BufferBinding, not a"):
            bindings.bind_tensor("x", wrong)


def test_objects_from_elsewhere_are_refused(context, session):
    bindings, _ = bind_all(session)
    with Context.create() as other, pytest.raises(UsageError, match="made by another context"):
        bindings.bind_tensor("x", other.create_tensor(session.workload.resource("x")))
    with Session(context, session.workload) as other, pytest.raises(UsageError, match="another session"):
        other.prepare(bindings)


def test_what_only_preparing_can_see_is_refused_and_leaks_nothing(context, session):
    bindings, allocations = bind_all(session)
    session.configure()
    wrong = {
        r"needs the shape \[4\]": context.create_tensor(adder([1, 2]).resource("y")),
        "cannot write 'y' over 'x'": allocations["x"],
        "must be a multiple of": BufferBinding(allocations["y"].handle, offset=2),
        "needs 16 bytes, but its binding has 12": BufferBinding(allocations["y"].handle, size=12),
    }
    before = context.object_count
    for words, bound in wrong.items():
        bindings.bind_tensor("y", bound)
        with pytest.raises(UsageError, match=words):
            session.prepare(bindings)
    assert context.object_count == before
    bindings.bind_tensor("y", allocations["y"])
    allocations["y"].close()
    with pytest.raises(UsageError, match="bound to 'y' is closed"):
        session.prepare(bindings)


def test_explicit_strides(any_context, run):
    x = np.arange(6, dtype=np.int32).reshape(2, 3)
    workload = adder(np.full((2, 3), 10), x={"strides": [32, 4]}, y={"strides": [16, 4]})
    assert np.array_equal(run(any_context, workload, x=x), x + 10)


def test_a_shader_reads_a_constant(any_context, run):
    builder = VgfBuilder()
    table = builder.constant(X, descriptor_type=DescriptorType.STORAGE_BUFFER)
    add_reversal(builder, table, builder.output("y", np.int32, [4]), 4)
    assert run(any_context, load(builder)).tolist() == [4, 3, 2, 1]


def test_a_shader_for_buffers_may_be_given_tensors(context, run):
    builder = VgfBuilder()
    x, y = builder.input("x", np.int32, [4], **TENSOR), builder.output("y", np.int32, [4], **TENSOR)
    builder.shader("reverse", reversing_code(4), inputs=[x], outputs=[y], dispatch=[1])
    assert run(context, load(builder), x=X).tolist() == [4, 3, 2, 1]
