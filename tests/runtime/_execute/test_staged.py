"""Executions that own their memory: replay, feedback and timing."""

import numpy as np
import pytest

from tests.support.workloads import TENSOR, add_graph, adder, load, reversing_code, sandwich
from vgfserve.gpu.api import vk
from vgfserve.runtime import DeviceLostError, DeviceTimeoutError, InvalidInputError, Session, UsageError
from vgfserve.vgf import VgfBuilder


@pytest.fixture
def execution(context):
    with Session(context, adder([1, 2, 3, 4])) as session:
        yield session.stage()


def test_commands_are_recorded_once_and_replayed(execution, device_calls):
    for value in range(3):
        execution.inputs["x"][:] = value
        execution.run()
        assert execution.outputs["y"][0, 0] == value + 1
    assert not device_calls


def two_lanes(*, shaders):
    """x from a and y from b: by two graphs, or by two shaders that take push constants."""
    builder, options = VgfBuilder(), {} if shaders else TENSOR
    for name, (source, target) in {"first": "ax", "second": "by"}.items():
        read, written = (
            builder.input(source, np.int32, [4], **options),
            builder.output(target, np.int32, [4], **options),
        )
        if shaders:
            code = reversing_code(4)
            builder.shader(name, code, inputs=[read], outputs=[written], dispatch=[1], push_constants=4)
        else:
            add_graph(builder, name, read, written, [1, 2, 3, 4])
    return load(builder)


def test_naming_every_output_replays_what_staging_recorded(context, device_calls):
    with Session(context, two_lanes(shaders=False)) as session:
        execution = session.stage()
        device_calls.clear()
        for outputs in (("x", "y"), ["y", "x", "y"], execution.outputs.keys(), None):
            execution.outputs["y"][:] = 0
            execution.run(outputs=outputs)
            assert execution.outputs["y"].tolist() == [[1, 2, 3, 4]]
        assert not device_calls


def test_arguments_that_mean_the_same_share_a_recording(context, device_calls):
    one, two = b"1111", b"2222"
    with Session(context, two_lanes(shaders=True)) as session:
        execution = session.stage()
        execution.run({0: one, 1: two})
        execution.run({0: one, 1: two}, {"a": "x", "b": "y"})
        device_calls.clear()
        execution.run({"second": bytearray(two), "first": one}, feedback={}, upload=1)
        execution.run({1: two, 0: one}, {"b": "y", "a": "x"}, ["y", "x"], upload=False)
        assert not device_calls
        execution.run({0: two, 1: one})
        assert len(device_calls["vkAllocateCommandBuffers"]) == 1


def test_only_the_most_recently_used_recordings_are_kept(context, device_calls):
    with Session(context, two_lanes(shaders=True)) as session:
        execution = session.stage()
        device_calls.clear()
        for value in range(20):
            execution.run({0: b"same", 1: b"same"})
            execution.run({0: b"same", 1: value.to_bytes(4)})
        recorded, freed = (len(device_calls[f"vk{verb}CommandBuffers"]) for verb in ("Allocate", "Free"))
        assert (recorded, recorded - freed) == (21, 4)


def test_an_output_feeds_the_next_run_without_leaving_the_device(execution):
    with pytest.raises(UsageError, match="no earlier run"):
        execution.run(feedback={"x": "y"})
    execution.run(outputs=[])
    execution.run(feedback={"x": "y"}, outputs=[])
    assert not execution.outputs["y"].any()
    execution.run(feedback={"x": "y"})
    assert execution.outputs["y"].tolist() == [[3, 6, 9, 12]]
    with pytest.raises(InvalidInputError, match="there is no output 'z'"):
        execution.run(feedback={"x": "z"})


def test_inputs_can_stay_as_they_are_on_the_device(execution):
    execution.inputs["x"][:] = 10
    execution.run()
    execution.inputs["x"][:] = 99
    execution.run(upload=False)
    assert execution.outputs["y"].tolist() == [[11, 12, 13, 14]]


def test_large_tensors_arrive_whole(context):
    """On a GPU, these go through the copy engines."""
    size = 1 << 19
    with Session(context, adder(np.arange(size))) as session:
        for value in range(5):
            assert np.array_equal(
                session.run({"x": np.full(size, value, "i4")})["y"], np.arange(size) + value
            )


def test_steps_are_timed_on_request(context, execution):
    with pytest.raises(UsageError, match="profile=True"):
        _ = execution.step_seconds
    with Session(context, sandwich()) as session:
        profiled = session.stage(profile=True)
        profiled.run()
        assert len(profiled.step_seconds) == len(profiled.plan.steps) == 3
        assert 0 < sum(profiled.step_seconds) <= profiled.gpu_seconds


def test_timestamps_can_be_left_out(context):
    with Session(context, adder([1, 2, 3, 4])) as session:
        execution = session.stage(timestamps=False)
        execution.run()
        assert execution.outputs["y"].tolist() == [[1, 2, 3, 4]]
        with pytest.raises(UsageError, match="timestamps=False"):
            _ = execution.gpu_seconds
        with pytest.raises(UsageError, match="a profile needs timestamps"):
            session.stage(profile=True, timestamps=False)


@pytest.mark.parametrize("poll_seconds", [0, 60])
def test_a_wait_sleeps_only_after_its_time_to_poll(execution, monkeypatch, poll_seconds):
    sleeps, wait = [], vk.vkWaitForFences
    monkeypatch.setattr(vk, "vkWaitForFences", lambda *given: sleeps.append(given[-1]) or wait(*given))
    execution.poll_seconds = poll_seconds
    execution.run()
    assert {bool(each) for each in sleeps} == {not poll_seconds}
    assert execution.outputs["y"].tolist() == [[1, 2, 3, 4]]


def test_a_run_that_timed_out_is_still_in_flight(execution, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(vk, "vkWaitForFences", lambda *_: vk.VK_TIMEOUT)
        with pytest.raises(DeviceTimeoutError, match=r"within 0\.01 s"):
            execution.run(timeout=0.01)
        assert not execution.done()
        with pytest.raises(UsageError, match="still in flight"):
            execution.submit()
    execution.wait()
    assert execution.done()
    assert execution.outputs["y"].tolist() == [[1, 2, 3, 4]]


def test_nothing_runs_on_a_lost_device(cpu_context, monkeypatch):
    session = Session(cpu_context, adder())
    execution = session.stage()
    with monkeypatch.context() as patch:
        patch.setattr(vk, "vkQueueSubmit", lambda *_: vk.VK_ERROR_DEVICE_LOST)
        with pytest.raises(DeviceLostError):
            execution.submit()
    assert cpu_context.lost
    for use in (execution.submit, session.stage):
        with pytest.raises(DeviceLostError, match="create a new context"):
            use()
