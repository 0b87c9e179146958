"""Asks a driver what it made of each kernel, through VK_KHR_pipeline_executable_properties."""

from contextlib import contextmanager
from unittest import mock

from vgfserve.gpu import features, pipelines
from vgfserve.gpu.api import enumerate_all, struct, text, vk
from vgfserve.runtime._build import programs

_FEATURE = features._Group(
    "VkPhysicalDevicePipelineExecutablePropertiesFeaturesKHR",
    "VK_KHR_pipeline_executable_properties",
    "pipelineExecutableInfo",
)
_FUNCTION = "vkGetPipelineExecutableStatisticsKHR"
_FORMATS = "b32", "i64", "u64", "f64"


@contextmanager
def recording():
    """Maps the SPIR-V of each kernel that is built in the block to its statistics by name."""
    found = {}

    def describe(name, **members):
        if name == "VkComputePipelineCreateInfo":
            members["flags"] = vk.VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR
        return struct(name, **members)

    def create(scope, layout, shader, cache):
        pipeline = pipelines.create_compute_pipeline(scope, layout, shader, cache)
        found[shader.spirv] = _statistics(scope.device.handle, pipeline.handle)
        return pipeline

    with (
        mock.patch.object(features, "_GROUPS", (*features._GROUPS, _FEATURE)),
        mock.patch.object(pipelines, "struct", describe),
        mock.patch.object(programs, "create_compute_pipeline", create),
    ):
        yield found


def _statistics(device, pipeline):
    function = vk.ffi.cast(f"PFN_{_FUNCTION}", vk.vkGetDeviceProcAddr(device, _FUNCTION.encode()))
    executable = struct("VkPipelineExecutableInfoKHR", pipeline=pipeline)
    rows = enumerate_all(function, "VkPipelineExecutableStatisticKHR", device, executable)
    return {text(row.name): getattr(row.value, _FORMATS[row.format]) for row in rows}
