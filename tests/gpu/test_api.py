"""Structs keep alive what they point to, and failures become typed errors."""

import gc
import weakref

import numpy as np
import pytest

from tests.support.workloads import sandwich, sandwich_answer
from vgfserve.gpu.api import array, check, struct, text, vk
from vgfserve.gpu.device import Device
from vgfserve.gpu.errors import DeviceError, DeviceLostError, OutOfDeviceMemoryError
from vgfserve.runtime import Session


def collect_and_overwrite():
    """Free what nothing holds, and fill the allocator's small blocks so that a dangling pointer shows."""
    gc.collect(0)
    return [vk.ffi.new("char[]", b"\xff" * size) for size in range(1, 200, 4) for _ in range(4)]


def test_a_nested_struct_keeps_its_string_and_its_chain():
    description = struct(
        "VkComputePipelineCreateInfo",
        stage=struct(
            "VkPipelineShaderStageCreateInfo",
            pName="".join(["ma", "in"]),
            pNext=[struct("VkPipelineShaderStageRequiredSubgroupSizeCreateInfo", requiredSubgroupSize=32)],
        ),
    )
    _litter = collect_and_overwrite()
    sized = vk.ffi.cast("VkPipelineShaderStageRequiredSubgroupSizeCreateInfo*", description.stage.pNext)
    assert (text(description.stage.pName), sized.requiredSubgroupSize) == ("main", 32)
    assert description.stage.sType == vk.VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO


def test_lists_fill_in_their_counts_and_keep_their_items():
    description = struct(
        "VkDeviceCreateInfo",
        pQueueCreateInfos=[struct("VkDeviceQueueCreateInfo", pQueuePriorities=[0.5] * n) for n in (1, 3)],
        ppEnabledExtensionNames=[f"extension {index}" for index in range(3)],
    )
    _litter = collect_and_overwrite()
    queues = description.pQueueCreateInfos[0 : description.queueCreateInfoCount]
    assert [list(each.pQueuePriorities[0 : each.queueCount]) for each in queues] == [[0.5], [0.5] * 3]
    assert (description.enabledExtensionCount, text(description.ppEnabledExtensionNames[2])) == (
        3,
        "extension 2",
    )


def test_a_referent_lives_exactly_as_long_as_the_copy_of_its_struct():
    code = np.uint32([7, 8])
    watched = weakref.ref(code)
    copies = array("VkShaderModuleCreateInfo", [struct("VkShaderModuleCreateInfo", pCode=code)])
    del code
    gc.collect()
    assert watched() is not None
    assert vk.ffi.cast("VkShaderModuleCreateInfo*", copies).pCode[1] == 8
    del copies
    gc.collect()
    assert watched() is None


def test_a_workload_runs_with_a_collection_before_every_call(any_context, monkeypatch):
    call = Device.call

    def collecting(*arguments):
        _litter = collect_and_overwrite()
        call(*arguments)

    monkeypatch.setattr(Device, "call", collecting)
    x = np.int32([1, 2, 3, 4])
    with Session(any_context, sandwich()) as session:
        assert np.array_equal(session.run({"x": x})["y"], sandwich_answer(x))


@pytest.mark.parametrize(
    ("result", "error", "name"),
    [
        (-4, DeviceLostError, "VK_ERROR_DEVICE_LOST"),
        (-2, OutOfDeviceMemoryError, "VK_ERROR_OUT_OF_DEVICE_MEMORY"),
        (-999, DeviceError, "VkResult -999"),
    ],
)
def test_results_become_typed_errors(result, error, name):
    with pytest.raises(error, match=f"vkCall failed: {name}"):
        check(result, "vkCall")
