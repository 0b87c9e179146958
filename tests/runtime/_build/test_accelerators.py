"""Graph binaries and neural statistics, which neither the CPU drivers nor Arm's layers implement.

A stand-in for the driver reads what Vulkan is given as raw memory, laid out as vk.xml 1.4.359 specifies.
That lacks VK_ARM_data_graph_binaries, so its struct follows Arm's library, and its numbers are made up.
"""

import ctypes
import struct
from typing import NamedTuple

import numpy as np
import pytest

from tests.support.workloads import TENSOR, adder, graph_code, load, sandwich, spirv
from vgfserve.gpu import api, arm
from vgfserve.gpu.api import vk
from vgfserve.gpu.device import Device, temporary
from vgfserve.gpu.physical import PhysicalDevice
from vgfserve.runtime import (
    BinaryStorage,
    CompiledExecution,
    DataGraphBinary,
    DeviceError,
    Session,
    SessionOptions,
    StatisticsMode,
    UnsupportedError,
    UsageError,
)
from vgfserve.vgf import VgfBuilder

PIPELINE, SESSION, MODULE, IDENTIFIER = 1000507000, 1000507001, 1000507007, 1000507013
PIPELINE_STATISTICS, SESSION_STATISTICS, STATISTICS_BIND_POINT = 1000676000, 1000676001, 1000676000
BINARY, BINARY_PROPERTIES = 1999999000, 1999999001
MEMBERS = {  # after sType and pNext
    PIPELINE: "QPIP",  # flags, layout, resourceInfoCount, pResourceInfos
    SESSION: "QP",  # flags, dataGraphPipeline
    MODULE: "",
    IDENTIFIER: "IP",  # identifierSize, pIdentifier
    PIPELINE_STATISTICS: "I",  # allowNeuralStatistics
    SESSION_STATISTICS: "i",  # mode
    BINARY: "INP",  # whether the application backs it, size, data
}
ALIGNMENT = 4096
BLOB = bytes(range(200))


class Creation(NamedTuple):
    cache: int
    chain: dict
    binary: bytes | None
    selector: bytes | None


def address(pointer):
    return int(vk.ffi.cast("uintptr_t", pointer))


def read_chain(pointer):
    """The members of each struct in a pNext chain, by sType."""
    chain, at = {}, address(pointer)
    while at:
        layout = struct.Struct("iP" + MEMBERS[ctypes.c_int32.from_address(at).value])
        kind, at, *members = layout.unpack(ctypes.string_at(at, layout.size))
        chain[kind] = members
    return chain


class Driver:
    """Adds both extensions to Arm's layers. A pipeline from a binary is null, so it cannot be run."""

    def __init__(self):
        self.pipelines, self.sessions, self.statistics_memory = [], [], []
        self.result = 0

    def vkCreateDataGraphPipelinesARM(self, real, device, deferred, cache, count, description, *rest):
        chain = read_chain(description)
        binary, selector = (
            ctypes.string_at(chain[kind][-1], chain[kind][-2]) if kind in chain else None
            for kind in (BINARY, IDENTIFIER)
        )
        self.pipelines.append(Creation(address(cache), chain, binary, selector))
        return self.result if binary else real(device, deferred, cache, count, description, *rest)

    def vkCreateDataGraphPipelineSessionARM(self, real, device, description, *rest):
        self.sessions.append(read_chain(description))
        return real(device, description, *rest)

    def vkGetDataGraphPipelineSessionBindPointRequirementsARM(self, real, device, session, count, points):
        count[0] -= bool(points)
        result = real(device, session, count, points)
        if points:
            points[count[0]].bindPoint, points[count[0]].numObjects = STATISTICS_BIND_POINT, 2
        count[0] += 1
        return result

    def vkGetDataGraphPipelineSessionMemoryRequirementsARM(self, real, device, which, answer):
        if which.bindPoint != STATISTICS_BIND_POINT:
            return real(device, which, answer)
        answer.memoryRequirements = (8 << which.objectIndex, 8, 0xFFFFFFFF)
        return None

    def vkBindDataGraphPipelineSessionMemoryARM(self, real, device, count, binding):
        if binding.bindPoint != STATISTICS_BIND_POINT:
            return real(device, count, binding)
        self.statistics_memory.append(address(binding.memory))
        return 0


@pytest.fixture
def driver(graph_context, monkeypatch):
    driver, function, properties = Driver(), Device.function, PhysicalDevice.more_properties

    def overridden(device, name):
        real = function(device, name)
        return (lambda *each: getattr(driver, name)(real, *each)) if hasattr(driver, name) else real

    def more_properties(physical, name):
        if name == "VkPhysicalDeviceDataGraphBinariesPropertiesARM":
            return api.struct(name, dataGraphPipelineBinaryDataAlignment=ALIGNMENT)
        return properties(physical, name)

    features = graph_context.features | {"dataGraphBinaries", "dataGraphNeuralAcceleratorStatistics"}
    monkeypatch.setattr(graph_context, "features", features)
    monkeypatch.setattr(Device, "function", overridden)
    monkeypatch.setattr(PhysicalDevice, "more_properties", more_properties)
    monkeypatch.setitem(arm.STRUCTURE_TYPES, "VkDataGraphPipelineBinaryCreateInfoARM", BINARY)
    monkeypatch.setitem(
        arm.STRUCTURE_TYPES, "VkPhysicalDeviceDataGraphBinariesPropertiesARM", BINARY_PROPERTIES
    )
    return driver


def graph_without_module():
    builder = VgfBuilder()
    x, y = builder.input("x", np.int32, [4], **TENSOR), builder.output("y", np.int32, [4], **TENSOR)
    builder.graph("graph", None, inputs=[x], outputs=[y])
    return load(builder)


def blob_at(offset):
    """BLOB, this many bytes past an aligned address."""
    spare = np.zeros(3 * ALIGNMENT, np.uint8)
    placed = spare[-spare.ctypes.data % ALIGNMENT + offset :][: len(BLOB)]
    placed[:] = list(BLOB)
    return placed


def test_both_are_refused_where_the_driver_lacks_them(any_context):
    with Session(any_context, adder()) as session:
        with pytest.raises(UnsupportedError, match=r"VK_ARM_data_graph_binaries.*use the graph's SPIR-V"):
            session.bind_data_graph_binary(DataGraphBinary(BLOB))
        assert session.run({"x": np.zeros(4, "i4")})["y"].tolist() == [10, 20, 30, 40]
    with pytest.raises(UnsupportedError, match="dataGraphNeuralAcceleratorStatistics, which is not enabled"):
        Session(any_context, adder(), SessionOptions(neural_statistics=StatisticsMode.STATISTICS_0))


def test_binaries_are_refused_while_their_structure_type_is_unknown(graph_context, driver, monkeypatch):
    monkeypatch.setitem(arm.STRUCTURE_TYPES, "VkDataGraphPipelineBinaryCreateInfoARM", None)
    with (
        Session(graph_context, adder()) as session,
        pytest.raises(UnsupportedError, match="`vulkan` package"),
    ):
        session.bind_data_graph_binary(DataGraphBinary(BLOB))


@pytest.mark.parametrize("offset", [0, 4])
@pytest.mark.parametrize("storage", BinaryStorage)
def test_a_binary_is_passed_in_place_if_it_is_aligned_and_otherwise_copied(
    graph_context, driver, storage, offset
):
    blob = blob_at(offset)
    with Session(graph_context, graph_without_module()) as session:
        session.bind_data_graph_binary(DataGraphBinary(blob.data, storage))
        session.configure()
    [created] = driver.pipelines
    backed, _, data = created.chain[BINARY]
    assert (list(created.chain), created.binary) == ([PIPELINE, BINARY], BLOB)
    assert backed == (storage is BinaryStorage.APPLICATION_BACKED)
    assert (data % ALIGNMENT, data == blob.ctypes.data) == (0, offset == 0)


def test_application_backed_bytes_last_as_long_as_the_shared_pipeline(graph_context, driver):
    with CompiledExecution(graph_context, graph_without_module()) as compiled:
        with Session(graph_context, compiled) as session:
            session.bind_data_graph_binary(DataGraphBinary(blob_at(4).data, BinaryStorage.APPLICATION_BACKED))
            session.configure()
        litter = [np.full(len(BLOB) + ALIGNMENT, 0xFF, np.uint8) for _ in range(100)]
        _, size, data = driver.pipelines[0].chain[BINARY]
        assert ctypes.string_at(data, size) == BLOB
        del litter


def test_graphs_share_a_binary_through_selectors_that_are_copied(graph_context, driver):
    selector = bytearray(b"one")
    with Session(graph_context, sandwich()) as session:
        session.bind_data_graph_binary(DataGraphBinary(BLOB, selector=selector))
        selector[:] = b"two"
        session.bind_data_graph_binary(DataGraphBinary(BLOB, selector=selector), "last")
        session.configure()
    assert [(each.binary, each.selector) for each in driver.pipelines] == [(BLOB, b"one"), (BLOB, b"two")]


def test_other_executables_keep_their_modules_and_the_pipeline_cache(graph_context, driver, device_calls):
    with temporary(graph_context._device) as scope:
        cache = scope.create("PipelineCache", api.struct("VkPipelineCacheCreateInfo"))
        with Session(graph_context, sandwich(), SessionOptions(pipeline_cache=cache)) as session:
            session.bind_data_graph_binary(DataGraphBinary(BLOB), 2)
            session.configure()
    found = [(each.cache, list(each.chain)) for each in driver.pipelines]
    assert found == [(address(cache), [PIPELINE, MODULE]), (0, [PIPELINE, BINARY])]
    assert len(device_calls["vkCreateComputePipelines"]) == 1


def test_after_the_driver_refuses_a_binary_another_may_be_bound(graph_context, driver):
    with Session(graph_context, graph_without_module()) as session:
        session.bind_data_graph_binary(DataGraphBinary(b"wrong"))
        driver.result = vk.VK_PIPELINE_COMPILE_REQUIRED
        with pytest.raises(DeviceError, match="vkCreateDataGraphPipelinesARM failed"):
            session.configure()
        session.bind_data_graph_binary(DataGraphBinary(BLOB))
        driver.result = 0
        session.configure()
        with pytest.raises(UsageError, match="already configured"):
            session.bind_data_graph_binary(DataGraphBinary(BLOB))
    assert [each.binary for each in driver.pipelines] == [b"wrong", BLOB]


@pytest.mark.parametrize("order", [1, -1])
def test_a_module_and_a_binary_exclude_each_other(graph_context, driver, order):
    with Session(graph_context, graph_without_module()) as session:
        first, second = [
            lambda: session.bind_module(0, spirv(graph_code([4]))),
            lambda: session.bind_data_graph_binary(DataGraphBinary(BLOB)),
        ][::order]
        first()
        with pytest.raises(UsageError, match="a module or a binary, not both"):
            second()


def test_a_binary_needs_bytes_and_a_graph(context):
    with Session(context, sandwich()) as session:
        with pytest.raises(UsageError, match="only a graph can have a binary"):
            session.bind_data_graph_binary(DataGraphBinary(BLOB), 1)
        with pytest.raises(UsageError, match="the binary is empty"):
            session.bind_data_graph_binary(DataGraphBinary(b""))


def test_statistics_are_asked_of_the_pipeline_and_the_session_and_read_back(
    graph_context, driver, monkeypatch
):
    mappings, map_memory = {}, vk.vkMapMemory

    def watch(device, memory, *rest):
        result = map_memory(device, memory, *rest)
        mappings[address(memory)] = address(rest[-1][0])
        return result

    monkeypatch.setattr(vk, "vkMapMemory", watch)
    options = SessionOptions(neural_statistics=StatisticsMode.STATISTICS_1)
    with Session(graph_context, adder(), options) as session:
        execution = session.stage()
        execution.run()
        assert execution.outputs["y"].tolist() == [[10, 20, 30, 40]]
        ctypes.memmove(mappings[driver.statistics_memory[0]], b"counters", 8)
        assert execution.neural_statistics() == {0: (b"counters", bytes(16))}
    assert driver.pipelines[0].chain[PIPELINE_STATISTICS] == [1]
    assert driver.sessions[0][SESSION_STATISTICS] == [2]


def test_statistics_are_asked_of_a_binary_too(graph_context, driver):
    options = SessionOptions(neural_statistics=StatisticsMode.STATISTICS_0)
    with Session(graph_context, graph_without_module(), options) as session:
        session.bind_data_graph_binary(DataGraphBinary(BLOB, selector=b"a"))
        session.configure()
    assert list(driver.pipelines[0].chain) == [PIPELINE, BINARY, IDENTIFIER, PIPELINE_STATISTICS]
