"""Sessions, the compiled state that they share, and how long each thing lives."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.support.workloads import (
    adder,
    bind_all,
    doubler,
    reverser,
    reversing_code,
    run_bound,
    sandwich,
    sandwich_answer,
    spirv,
)
from vgfserve.runtime import (
    CompiledExecution,
    Context,
    InvalidInputError,
    LimitExceededError,
    Limits,
    MissingModuleError,
    Session,
    SessionOptions,
    UsageError,
)

X = np.int32([1, 2, 3, 4])
SUM = [11, 22, 33, 44]


def pipelines(device_calls):
    return len(device_calls["vkCreateComputePipelines"])


def test_graph_shader_graph(any_context, run):
    assert np.array_equal(run(any_context, sandwich(), x=X), sandwich_answer(X))


def test_each_session_has_its_own_pipelines_by_default(context, device_calls):
    workload = reverser()
    with Session(context, workload) as first, Session(context, workload) as second:
        first.configure()
        first.configure()
        second.configure()
    assert pipelines(device_calls) == 2


def test_sessions_share_the_pipelines_of_a_compiled_execution_but_not_their_data(context, device_calls):
    with CompiledExecution(context, reverser()) as compiled:
        sessions = [Session(context, compiled) for _ in range(3)]
    executions = [session.stage() for session in sessions]  # the sessions keep it alive
    for factor, execution in enumerate(executions):
        execution.inputs["x"][0] = factor * X
        execution.run()
    assert [execution.outputs["y"][0, 0] for execution in executions] == [0, 4, 8]
    assert pipelines(device_calls) == 1
    for session in sessions:
        session.close()
    assert len(device_calls["vkDestroyPipeline"]) == 1


def test_a_compiled_execution_belongs_to_its_context(context):
    with CompiledExecution(context, adder()) as compiled:
        with Context.create() as other, pytest.raises(UsageError, match="another context"):
            Session(other, compiled)
        with pytest.raises(UsageError, match="pass the options to the CompiledExecution"):
            Session(context, compiled, SessionOptions())
    with pytest.raises(UsageError, match="is closed"):
        Session(context, compiled)


def test_the_first_session_to_build_fixes_the_shared_modules(context):
    with CompiledExecution(context, reverser(placeholder=True)) as compiled:
        with Session(context, compiled) as session:
            with pytest.raises(MissingModuleError):
                compiled.compile()
            session.bind_module(0, spirv(reversing_code(4, 2)))
            session.configure()
        with Session(context, compiled) as session:
            assert session.run({"x": X})["y"].tolist() == [8, 6, 4, 2]
        with Session(context, compiled) as session:
            session.bind_module(0, spirv(reversing_code(4, 3)))
            with pytest.raises(UsageError, match="built from other modules"):
                session.configure()


def test_threads_build_shared_pipelines_once_and_get_their_own_answers(context, device_calls):
    def work(offset):
        with Session(context, compiled) as session:
            return [session.run({"x": X + offset + step})["y"] for step in range(10)]

    with CompiledExecution(context, reverser()) as compiled, ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(work, range(0, 80, 10)))
    assert np.array_equal(np.concatenate(answers), X[::-1] + np.arange(80)[:, None])
    assert pipelines(device_calls) == 1


def test_objects_keep_alive_what_they_need(context):
    session = Session(context, adder())
    bindings, allocations = bind_all(session)
    allocations["x"].write(X)
    execution = session.prepare(bindings)
    allocations.pop("x").close()
    del session, bindings
    gc.collect()
    execution.run()
    assert allocations["y"].read().tolist() == SUM


def test_closing_a_session_waits_for_and_closes_its_executions(context):
    with Session(context, adder()) as session:
        execution = session.stage()
        execution.inputs["x"][0] = X
        answer = execution.outputs["y"]
        execution.submit()
    assert answer.tolist() == [SUM]  # an array keeps its memory mapped
    session.close()
    for use in (execution.run, execution.wait, session.configure, session.stage, session.create_binding_set):
        with pytest.raises(UsageError, match="is closed; create another"):
            use()


@pytest.mark.parametrize("rows", [1, 3, 37])
@pytest.mark.parametrize(("make", "answer"), [(adder, lambda x: x + X * 10), (sandwich, sandwich_answer)])
def test_a_leading_axis_is_a_batch(context, make, answer, rows):
    x = np.arange(rows * 4, dtype=np.int32).reshape(rows, 4)
    with Session(context, make()) as session:
        np.testing.assert_array_equal(session.run({"x": x})["y"], np.int32(answer(x)), strict=True)


def test_only_graphs_are_compiled_for_a_batch(context):
    with Session(context, sandwich()) as session, pytest.raises(UsageError, match="run its rows in turn"):
        session.stage(batch=2)


def test_memory_order_and_byte_order_change_nothing(context, run):
    x = np.arange(6, dtype=np.int32).reshape(2, 3)
    for variant in (np.asfortranarray(x), x.astype(">i4"), np.repeat(x, 2, axis=1)[:, ::2]):
        assert np.array_equal(run(context, adder(np.ones((2, 3))), x=variant), x + 1)


def test_dynamic_shapes_are_compiled_on_demand_and_the_oldest_dropped(context):
    with (
        CompiledExecution(context, doubler(), max_shapes=2) as compiled,
        Session(context, compiled) as session,
    ):
        session.configure()
        assert compiled.output_shapes({"x": [9]}) == {"y": (9,)}
        for size in (1, 2, 3, 1):
            assert np.array_equal(session.run({"x": X[:size]})["y"], 2 * X[:size])
        assert [compiled.is_compiled(1, {"x": [size]}) for size in (1, 2, 3, 9)] == [False, True, True, False]
        with pytest.raises(InvalidInputError, match="give its actual shape"):
            session.stage()


def test_a_dynamic_workload_takes_its_shapes_from_the_allocations(context):
    workload = doubler()
    with Session(context, workload) as session:
        with pytest.raises(UsageError, match="pass a shape"):
            context.create_tensor(workload.resource("x"))
        x, y = (context.create_tensor(resource, shape=(3,)) for resource in workload.resources)
        bindings = session.create_binding_set()
        bindings.bind_tensor("x", x)
        bindings.bind_tensor("y", y)
        x.write(X[:3])
        session.prepare(bindings).run()
        assert y.read().tolist() == [2, 4, 6]


def test_a_memory_limit_counts_open_executions_and_frees_what_it_refuses(context):
    workload = adder(np.zeros(1024))
    with CompiledExecution(context, workload) as compiled:
        plan = compiled.compile()
    limits = Limits(max_device_bytes=plan.constant_bytes + 2 * plan.execution_bytes)
    with (
        CompiledExecution(context, workload, limits=limits) as compiled,
        Session(context, compiled) as session,
    ):
        first, _ = session.stage(), session.stage()
        held = context.object_count
        with pytest.raises(LimitExceededError, match="limit on device memory"):
            session.stage()
        assert (context.object_count, compiled.device_bytes) == (held, limits.max_device_bytes)
        first.close()
        session.stage()


@pytest.mark.parametrize("limits", [Limits(max_operators=0), Limits(max_compile_seconds=0)])
def test_other_limits_stop_a_compilation(context, limits):
    with CompiledExecution(context, adder(), limits=limits) as compiled, pytest.raises(LimitExceededError):
        compiled.compile()


def test_1000_sessions_leak_nothing(device_calls):
    """With validation on, the layer also names any object that is left when the device is destroyed."""
    with Context.create(backend="compute") as context:
        with CompiledExecution(context, sandwich()) as compiled:
            compiled.compile()
            before = context.object_count, context.memory_used, compiled.device_bytes
            for index in range(1000):
                with Session(context, compiled) as session:
                    outputs = (Session.run if index % 10 else run_bound)(session, {"x": X + index})
                assert np.array_equal(outputs["y"], sandwich_answer(X + index))
            assert (context.object_count, context.memory_used, compiled.device_bytes) == before
        assert (context.object_count, context.memory_used) == (0, 0)
        counts = {name: len(calls) for name, calls in device_calls.items()}
        made = sum(count for name, count in counts.items() if name.startswith("vkCreate"))
        assert made == sum(count for name, count in counts.items() if name.startswith("vkDestroy")) > 1000


def test_a_session_with_its_own_pipelines_leaks_nothing(any_context):
    gc.collect()
    before = any_context.object_count, any_context.memory_used
    for run in (Session.run, run_bound):
        with Session(any_context, sandwich()) as session:
            run(session, {"x": X})
    assert (any_context.object_count, any_context.memory_used) == before
