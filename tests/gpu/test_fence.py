"""The one wait for the device. The device is real, and only its answer to the wait is replaced."""

import re
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest

import vgfserve
from vgfserve.gpu import fence
from vgfserve.gpu.api import vk
from vgfserve.gpu.device import temporary
from vgfserve.gpu.errors import DeviceLostError, DeviceTimeoutError
from vgfserve.gpu.fence import Fence
from vgfserve.gpu.submission import Submitter
from vgfserve.runtime._context.context import device_of


@pytest.fixture
def device(cpu_context):
    return device_of(cpu_context).device


@pytest.fixture
def unsignalled(device):
    """A fence that seems to have a job, which never ends."""
    with temporary(device) as scope:
        endless = Fence(scope)
        endless.pending = True
        yield endless
        endless.pending = False


def test_nothing_else_waits_for_the_device():
    package = Path(vgfserve.__file__).parent
    waits = re.compile(r"vk(WaitFor\w+|WaitSemaphores|\w+WaitIdle|GetFenceStatus|GetQueryPoolResults)")
    waiting = [path for path in package.rglob("*.py") if waits.search(path.read_text())]
    assert waiting == [package / "gpu/fence.py"]


@pytest.mark.parametrize("timeout", [-1, 0, 0.01])
def test_a_job_that_outlasts_the_timeout_stays_pending(unsignalled, timeout):
    assert not unsignalled.finished(timeout)
    with pytest.raises(DeviceTimeoutError, match=f"within {timeout} s"):
        unsignalled.wait(timeout)
    assert unsignalled.pending


def test_an_endless_wait_notices_that_the_device_was_given_up(device, unsignalled, monkeypatch):
    slices = []

    def time_out(*arguments):
        slices.append(arguments[-1])
        device.lost = len(slices) == 3
        return vk.VK_TIMEOUT

    monkeypatch.setattr(vk, "vkWaitForFences", time_out)
    with pytest.raises(DeviceLostError):
        unsignalled.wait()
    assert slices == [200_000_000] * 3


def test_a_wait_polls_for_a_while_and_then_sleeps(unsignalled, monkeypatch):
    sleeps, ticks = [], count()

    def time_out(*arguments):
        sleeps.append(arguments[-1] / 1e9)
        return vk.VK_TIMEOUT

    monkeypatch.setattr(vk, "vkWaitForFences", time_out)
    monkeypatch.setattr(fence, "time", SimpleNamespace(monotonic=lambda: next(ticks) / 8))
    unsignalled.poll_seconds = 3 / 8
    assert not unsignalled.finished(5 / 8)
    assert sleeps == [0, 0, 0, 0.2, 1 / 8]
    sleeps.clear()
    assert not unsignalled.finished(2 / 8)
    assert sleeps == [0, 0]


def test_a_loss_during_a_wait_marks_the_device(device, unsignalled, monkeypatch):
    monkeypatch.setattr(vk, "vkWaitForFences", lambda *_: vk.VK_ERROR_DEVICE_LOST)
    with pytest.raises(DeviceLostError, match="vkWaitForFences"):
        unsignalled.finished()
    assert device.lost


def test_a_scope_waits_for_its_job_before_it_frees_anything(device):
    pending_when_freed = []
    with temporary(device) as scope:
        scope.defer(lambda: pending_when_freed.append(submitter.fence.pending))
        submitter = Submitter(scope)
        submitter.record("empty", [(device.queue, lambda recorder: None)])
        submitter.submit("empty")
        assert submitter.fence.pending
    assert pending_when_freed == [False]
