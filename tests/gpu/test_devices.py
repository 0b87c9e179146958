"""Choosing a device, and the memory that is taken from it."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from tests.support.workloads import sandwich, sandwich_answer
from vgfserve.gpu import memory, transfer
from vgfserve.gpu.api import vk
from vgfserve.gpu.device import temporary
from vgfserve.gpu.errors import DeviceUnavailableError, OutOfDeviceMemoryError
from vgfserve.gpu.memory import Need, allocate_spans
from vgfserve.gpu.physical import DeviceInfo, choose_device
from vgfserve.runtime import Session

CPU = DeviceInfo(0, "cpu", "cpu", 0, "", "1.3.0", "", 64, False, False)
DEVICES = [
    CPU,
    replace(CPU, index=1, kind="integrated", memory_bytes=32),
    replace(CPU, index=2, kind="discrete", memory_bytes=8),
    replace(CPU, index=3, kind="discrete", memory_bytes=16),
    replace(CPU, index=4, kind="discrete", api_version="1.1.0"),
]


@pytest.mark.parametrize(("wanted", "index"), [("auto", 3), (" GPU ", 3), ("Cpu", 0), (1, 1), ("2", 2)])
def test_the_largest_discrete_gpu_is_preferred(wanted, index):
    assert choose_device(DEVICES, wanted).index == index


@pytest.mark.parametrize(
    ("wanted", "words"),
    [(4, "Vulkan 1.2 or later"), (9, "matches '9'"), ("cuda", "auto, gpu, cpu or an index")],
)
def test_a_choice_that_cannot_be_met_is_refused(wanted, words):
    with pytest.raises(DeviceUnavailableError, match=words):
        choose_device(DEVICES, wanted)


def test_spans_are_aligned_and_packed_into_few_buffers(context, monkeypatch):
    monkeypatch.setattr(memory, "_BLOCK_BYTES", 1024)
    with temporary(context._device) as scope:
        spans = allocate_spans(scope, [Need(1), Need(4, 512), Need(256), Need(4), Need(5000)])
    assert [span.offset for span in spans] == [0, 512, 768, 0, 0]
    assert len({span.buffer for span in spans}) == 3


def test_an_upload_larger_than_its_staging_memory_arrives_whole(context, monkeypatch):
    monkeypatch.setattr(transfer, "_STAGING_BYTES", 100)
    contents = [np.random.default_rng(size).bytes(size) for size in (3, 250, 100, 61, 61)]
    with temporary(context._device) as scope:
        spans = allocate_spans(scope, [Need(len(data)) for data in contents], host=True)
        transfer.upload(context._device, list(zip(spans, (partial(bytes, x) for x in contents), strict=True)))
        assert [span.mapped.tobytes() for span in spans] == contents


def test_whichever_allocation_fails_nothing_leaks_and_a_retry_works(cpu_context, monkeypatch):
    allocate, x, failures = vk.vkAllocateMemory, np.int32([1, 2, 3, 4]), 0

    def failing(*arguments):
        return vk.VK_ERROR_OUT_OF_DEVICE_MEMORY if next(succeeding, None) is None else allocate(*arguments)

    monkeypatch.setattr(vk, "vkAllocateMemory", failing)
    while True:
        succeeding = iter(range(failures))
        try:
            with Session(cpu_context, sandwich()) as session:
                y = session.run({"x": x})["y"]
            break
        except OutOfDeviceMemoryError:
            failures += 1
        assert (cpu_context.object_count, cpu_context.memory_used) == (0, 0)
    assert failures > 3
    assert np.array_equal(y, sandwich_answer(x))
