"""A run that may outlast a watchdog goes as several submits. Here the bound is lowered to make runs long."""

import math
from dataclasses import dataclass, field, replace
from itertools import count

import numpy as np
import pytest

from tests.support.programs import assert_results, load_case
from tests.support.workloads import adder, bind_all, sandwich, sandwich_answer
from vgfserve.gpu.api import vk
from vgfserve.gpu.commands import Recorder
from vgfserve.gpu.device import Queue
from vgfserve.gpu.pace import Pace
from vgfserve.gpu.submission import CommandPool, run_once
from vgfserve.runtime import Context, DeviceLostError, OutOfDeviceMemoryError, Session, UsageError, Workload
from vgfserve.runtime._context.context import device_of

SIZE = 1 << 18  # a copy of this many words goes to a copy engine, where there is one
BOUND = 100e-6
TINY = 1e-9  # every workgroup gets a submit of its own
X = np.random.default_rng(0).integers(-(1 << 20), 1 << 20, SIZE, np.int32)


@dataclass
class Submits:
    """What the driver was given."""

    seconds: list = field(default_factory=list)  # each one's estimate
    fenced: list = field(default_factory=list)
    offset_dispatches: int = 0

    def clear(self):
        self.__init__()

    def assert_one_run(self, bound):
        assert self.fenced == [False] * (len(self.fenced) - 1) + [True]
        assert max(self.seconds) <= bound
        assert 1 < len(self.seconds) <= 2 * sum(self.seconds) / bound + 3  # and no more than are needed


@pytest.fixture
def submits(monkeypatch):
    seen, estimates = Submits(), {}
    record, submit, push = CommandPool.record, vk.vkQueueSubmit, vk.vkCmdPushConstants

    def watch_record(pool, write):
        recorded = record(pool, write)
        estimates.update(recorded)
        return recorded

    def watch_submit(queue, count, info, fence):
        assert count == 1
        seen.seconds.append(
            sum(estimates[each] for each in info.pCommandBuffers[0 : info.commandBufferCount])
        )
        seen.fenced.append(bool(fence))
        return submit(queue, count, info, fence)

    def watch_push(*arguments):
        seen.offset_dispatches += any(bytes(vk.ffi.buffer(arguments[-1])))
        push(*arguments)

    monkeypatch.setattr(CommandPool, "record", watch_record)
    monkeypatch.setattr(vk, "vkQueueSubmit", watch_submit)
    monkeypatch.setattr(vk, "vkCmdPushConstants", watch_push)
    return seen


@pytest.fixture
def lower(context, monkeypatch):
    """A function that sets the bound. Every device then counts as one multiprocessor."""
    return lambda seconds: monkeypatch.setattr(device_of(context).device, "pace", Pace(1, seconds))


def test_a_short_run_is_one_submit(context, submits):
    with Session(context, sandwich(1024)) as session:
        execution = session.stage()
        submits.clear()
        execution.run()
    assert (submits.fenced, submits.offset_dispatches) == ([True], 0)


@pytest.mark.parametrize("copy_engines", [False, True])
def test_a_staged_run_is_cut_within_its_copies_and_its_dispatch(
    context, lower, submits, monkeypatch, copy_engines
):
    lower(BOUND)
    device = device_of(context).device
    for name in ("upload_queue", "download_queue"):
        engine = getattr(device, name) or Queue(device.queue.handle, device.queue.family, device.queue.lock)
        monkeypatch.setattr(device, name, engine if copy_engines else None)
    with Session(context, adder(X[::-1])) as session:
        execution = session.stage(batch=3)
        for number in range(3):
            execution.inputs["x"][:] = x = np.stack([X + number, -X, X // 3])
            submits.clear()
            execution.run()
            assert np.array_equal(execution.outputs["y"], x + X[::-1])
            submits.assert_one_run(BOUND)


def test_each_segment_sees_the_one_before_across_submits(context, lower, submits, run):
    lower(BOUND)
    x = X[:65_536]
    assert np.array_equal(run(context, sandwich(x.size), x=x), sandwich_answer(x))
    assert submits.offset_dispatches and max(submits.seconds) <= BOUND


def test_validation_would_notice_a_missing_barrier_between_submits(
    validating, cpu_context, validation_records, monkeypatch
):
    device_of(cpu_context).device.pace = Pace(1, TINY)
    with Session(cpu_context, sandwich()) as session:
        execution = session.prepare(bind_all(session)[0])
        monkeypatch.setattr(Recorder, "finish_earlier", lambda *_, **__: None)
        execution.run()
    messages = [record.getMessage() for record in validation_records]
    assert any("vkQueueSubmit" in message and "READ_AFTER_WRITE" in message for message in messages)
    validation_records.clear()


def test_every_step_of_a_cut_run_is_timed(context, lower, submits):
    lower(BOUND)
    with Session(context, sandwich(65_536)) as session:
        execution = session.stage(profile=True)
        for _ in range(2):
            submits.clear()
            execution.run()
            submits.assert_one_run(BOUND)
            assert len(execution.step_seconds) == 3 and min(execution.step_seconds) > 0
            assert sum(execution.step_seconds) <= execution.gpu_seconds < 1000  # no mark is out of order


def test_an_applications_command_buffer_gets_the_whole_run(context, lower, submits):
    lower(BOUND)
    with Session(context, adder(X)) as session:
        bindings, tensors = bind_all(session)
        execution = session.prepare(bindings)
        tensors["x"].write(X)
        submits.clear()
        run_once(device_of(context).device, lambda recorder: execution.record(recorder.handle))
        assert submits.fenced == [True]
        assert np.array_equal(tensors["y"].read(), 2 * X)


def test_a_grid_is_cut_along_each_of_its_axes(context, lower, submits, monkeypatch):
    opened = device_of(context)
    monkeypatch.setattr(opened, "target", replace(opened.target, max_workgroup_count=(3, 5, 65535)))
    lower(TINY)
    x = X[:65_536]
    with Session(context, adder(x)) as session:
        assert np.array_equal(session.run({"x": x})["y"], 2 * x)
        [step] = session.stage().plan.steps
    assert min(step.grid) > 1 and submits.offset_dispatches == 2 * (math.prod(step.grid) - 1)


def test_state_is_reset_and_updated_once(context, lower, submits):
    lower(TINY)
    tally = Workload.from_vgf(load_case("sequences", "tally").program)
    with Session(context, tally) as session:
        for _ in range(2):  # the second sequence gets the first one's slot
            with session.sequence() as sequence:
                answers = [sequence.call([5], [1])[0].tolist() for _ in range(2)]
                submits.clear()
                answers.append(sequence.call([1], [3])[0].tolist())
            assert answers == [[10, 25, 30, 40], [10, 30, 30, 40], [10, 30, 30, 41]]
            assert len(submits.fenced) > 1 == sum(submits.fenced)
        assert session.call([[1], [2]], [[0], [3]])[0].tolist() == [[11, 20, 30, 40], [10, 20, 30, 42]]


def test_a_decoder_gives_pytorchs_answers_a_dispatch_at_a_time(context, lower, submits):
    lower(TINY)
    case = load_case("programs", "decoder")
    with Session(context, Workload.from_vgf(case.program)) as session, session.sequence() as sequence:
        for call in case.calls:
            submits.clear()
            assert_results(sequence.call(*call.arguments), call.results)
        assert len(submits.fenced) > len(session.stage(method="forward").plan.steps)


@pytest.mark.parametrize("fault", [vk.VK_ERROR_OUT_OF_DEVICE_MEMORY, KeyboardInterrupt])
def test_a_run_that_stops_halfway_frees_nothing(cpu_context, monkeypatch, fault):
    def failing_at(position):
        calls = count()

        def failing(*arguments):
            if next(calls) < position:
                return submit(*arguments)
            if fault is KeyboardInterrupt:
                raise fault
            return fault

        return failing

    device, submit = device_of(cpu_context).device, vk.vkQueueSubmit
    device.pace = Pace(1, TINY)
    execution = Session(cpu_context, adder()).stage()
    monkeypatch.setattr(vk, "vkQueueSubmit", failing_at(0))
    with pytest.raises(fault if fault is KeyboardInterrupt else OutOfDeviceMemoryError):
        execution.submit()
    monkeypatch.setattr(vk, "vkQueueSubmit", submit)
    execution.run()  # nothing had begun, so nothing is lost

    monkeypatch.setattr(vk, "vkQueueSubmit", failing_at(1))
    with pytest.raises(fault if fault is KeyboardInterrupt else DeviceLostError):
        execution.submit()
    with pytest.raises(DeviceLostError):
        execution.submit()
    objects = cpu_context.object_count
    execution.close()
    assert cpu_context.object_count == objects


def test_the_variable_sets_the_bound(monkeypatch):
    for text, seconds in (" 0.05 ", 0.05), ("INF", math.inf):
        monkeypatch.setenv("VGF_SUBMIT_SECONDS", text)
        with Context.create(backend="compute") as context:
            assert device_of(context).device.pace.submit_seconds == seconds
    for text in "0", "nan", "1s":
        monkeypatch.setenv("VGF_SUBMIT_SECONDS", text)
        with pytest.raises(UsageError, match=f"VGF_SUBMIT_SECONDS .* not '{text}'"):
            Context.create(backend="compute")
