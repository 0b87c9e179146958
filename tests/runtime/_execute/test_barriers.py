"""Each segment sees what the one before it wrote. Only a real GPU or the validation layer can show a race."""

import numpy as np
import pytest

from tests.support.workloads import bind_all, sandwich, sandwich_answer
from vgfserve.gpu.commands import Recorder
from vgfserve.runtime import CompiledExecution, Session

SIZES = [1024, 65_536]  # one wave of workgroups, and many


def inputs(size, count=100):
    random = np.random.default_rng(size)
    return (random.integers(-(1 << 20), 1 << 20, size, np.int32) for _ in range(count))


@pytest.mark.parametrize("size", SIZES)
def test_graph_shader_graph_with_new_input_on_each_of_100_runs(context, size):
    with Session(context, sandwich(size)) as session:
        for x in inputs(size):
            assert np.array_equal(session.run({"x": x})["y"], sandwich_answer(x))


@pytest.mark.parametrize("size", SIZES)
def test_the_same_on_the_callers_allocations(context, size):
    with Session(context, sandwich(size)) as session:
        bindings, allocations = bind_all(session)
        execution = session.prepare(bindings)
        for x in inputs(size):
            allocations["x"].write(x)
            execution.submit()
            assert np.array_equal(allocations["y"].read(), sandwich_answer(x))  # ordered by the queue alone
            execution.wait()


def test_executions_in_flight_together_keep_their_own_answers(context):
    size = SIZES[0]
    with CompiledExecution(context, sandwich(size)) as compiled, Session(context, compiled) as session:
        executions = [session.stage() for _ in range(4)]
        for x in inputs(size, 25):
            for offset, execution in enumerate(executions):
                execution.inputs["x"][0] = x + offset
                execution.submit()
            for offset, execution in enumerate(executions):
                execution.wait()
                assert np.array_equal(execution.outputs["y"][0], sandwich_answer(x + offset))


def test_the_plan_shows_a_barrier_between_segments(context):
    with CompiledExecution(context, sandwich()) as compiled:
        steps = compiled.compile().steps
    assert [(step.executable, step.barrier) for step in steps] == [(0, False), (1, True), (2, True)]


def test_validation_would_notice_a_missing_barrier(context, validating, validation_records, monkeypatch):
    with Session(context, sandwich()) as session:
        bindings, _ = bind_all(session)
        execution = session.prepare(bindings)
        monkeypatch.setattr(Recorder, "finish_earlier", lambda *_, **__: None)
        execution.run()
    messages = [record.getMessage() for record in validation_records]
    assert any("vkCmdDispatch" in message and "READ_AFTER_WRITE" in message for message in messages)
    validation_records.clear()
