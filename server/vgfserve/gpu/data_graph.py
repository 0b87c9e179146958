"""Pipelines and sessions of VK_ARM_data_graph."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from vgfserve.gpu.api import Handle, Struct, enumerate_all, query, struct, structure_type, vk
from vgfserve.gpu.device import Scope
from vgfserve.gpu.memory import Memory, Need
from vgfserve.gpu.pipelines import BlobCache, Layout, Pipeline, Shader, Slot, pipeline_cache
from vgfserve.gpu.tensors import TensorDescription


@dataclass(frozen=True)
class GraphConstant:
    id: int
    description: TensorDescription
    data: memoryview
    sparse_dimension: int | None


def create_graph_pipeline(
    scope: Scope,
    layout: Layout,
    graph: Shader,
    tensors: Mapping[Slot, TensorDescription],
    constants: Sequence[GraphConstant],
    cache: Handle | BlobCache | None,
    *,
    statistics: bool,
) -> Pipeline:
    resources = [
        struct(
            "VkDataGraphPipelineResourceInfoARM",
            pNext=[tensor.struct()],
            descriptorSet=number,
            binding=binding,
        )
        for (number, binding), tensor in tensors.items()
    ]
    source = struct(
        "VkDataGraphPipelineShaderModuleCreateInfoARM",
        module=graph.create_module(scope),
        pName=graph.entry_point,
        pConstants=[_constant(constant) for constant in constants],
    )
    with pipeline_cache(scope.device, cache, graph) as cache_handle:
        return _create(scope, layout, [source], resources, cache_handle, statistics)


def can_describe_binaries() -> bool:
    """Whether the `vulkan` package has the structure types of VK_ARM_data_graph_binaries."""
    return structure_type("VkDataGraphPipelineBinaryCreateInfoARM") is not None


def create_binary_pipeline(
    scope: Scope,
    layout: Layout,
    binary: bytes | memoryview,
    selector: bytes,
    *,
    borrowed: bool,
    statistics: bool,
) -> Pipeline:
    """If the binary is `borrowed`, the driver may read it for as long as the pipeline lives."""
    properties = scope.device.physical.more_properties("VkPhysicalDeviceDataGraphBinariesPropertiesARM")
    data = _aligned(binary, properties.dataGraphPipelineBinaryDataAlignment)
    if borrowed:
        scope.defer(lambda: data)  # a reference, dropped after the pipeline is destroyed
    chain = [
        struct(
            "VkDataGraphPipelineBinaryCreateInfoARM",
            applicationBacked=borrowed,
            dataSize=data.size,
            pData=data,
        )
    ]
    if selector:
        name = "VkDataGraphPipelineIdentifierCreateInfoARM"
        chain.append(struct(name, identifierSize=len(selector), pIdentifier=selector))
    return _create(scope, layout, chain, [], vk.NULL, statistics)


def create_graph_session(
    scope: Scope, pipeline: Pipeline, statistics_mode: int | None
) -> tuple[Handle, list[Memory]]:
    """A session with its memory bound, and the mapped memories that will hold its statistics."""
    device = scope.device
    chain = []
    if statistics_mode is not None:
        chain.append(struct("VkDataGraphPipelineSessionNeuralStatisticsCreateInfoARM", mode=statistics_mode))
    session = scope.create(
        "DataGraphPipelineSessionARM",
        struct("VkDataGraphPipelineSessionCreateInfoARM", pNext=chain, dataGraphPipeline=pipeline.handle),
    )
    points = enumerate_all(
        device.function("vkGetDataGraphPipelineSessionBindPointRequirementsARM"),
        "VkDataGraphPipelineSessionBindPointRequirementARM",
        device.handle,
        struct("VkDataGraphPipelineSessionBindPointRequirementsInfoARM", session=session),
    )
    statistics = []
    for point in points:
        if point.bindPointType != vk.VK_DATA_GRAPH_PIPELINE_SESSION_BIND_POINT_TYPE_MEMORY_ARM:
            continue
        for_host = (
            point.bindPoint == vk.VK_DATA_GRAPH_PIPELINE_SESSION_BIND_POINT_NEURAL_ACCELERATOR_STATISTICS_ARM
        )
        for index in range(point.numObjects):
            which = {"session": session, "bindPoint": point.bindPoint, "objectIndex": index}
            answer = query(
                device.function("vkGetDataGraphPipelineSessionMemoryRequirementsARM"),
                "VkMemoryRequirements2",
                device.handle,
                struct("VkDataGraphPipelineSessionMemoryRequirementsInfoARM", **which),
            )
            if answer.memoryRequirements.size:
                memory = Memory(scope, Need.of(answer.memoryRequirements), host=for_host)
                binding = struct("VkBindDataGraphPipelineSessionMemoryInfoARM", memory=memory.handle, **which)
                device.call("vkBindDataGraphPipelineSessionMemoryARM", 1, binding)
                if for_host:
                    memory.mapped[:] = 0
                    statistics.append(memory)
    return session, statistics


def _create(
    scope: Scope,
    layout: Layout,
    chain: list[Struct],
    resources: list[Struct],
    cache: Handle,
    statistics: bool,
) -> Pipeline:
    if statistics:
        chain = [*chain, struct("VkDataGraphPipelineNeuralStatisticsCreateInfoARM", allowNeuralStatistics=1)]
    description = struct(
        "VkDataGraphPipelineCreateInfoARM", pNext=chain, layout=layout.handle, pResourceInfos=resources
    )
    created = vk.ffi.new("VkPipeline*")
    scope.device.call("vkCreateDataGraphPipelinesARM", vk.NULL, cache, 1, description, vk.NULL, created)
    return Pipeline(scope.own("Pipeline", created[0]), layout, vk.VK_PIPELINE_BIND_POINT_DATA_GRAPH_ARM)


def _aligned(binary: bytes | memoryview, alignment: int) -> NDArray[np.uint8]:
    """The same bytes if their address will do, and otherwise a copy."""
    data = np.frombuffer(binary, np.uint8)
    if data.ctypes.data % alignment == 0:
        return data
    spare = np.empty(data.size + alignment, np.uint8)
    copy = spare[-spare.ctypes.data % alignment :][: data.size]
    copy[:] = data
    return copy


def _constant(constant: GraphConstant) -> Struct:
    chain = [constant.description.struct()]
    if constant.sparse_dimension is not None:
        name = "VkDataGraphPipelineConstantTensorSemiStructuredSparsityInfoARM"
        chain.append(struct(name, dimension=constant.sparse_dimension, zeroCount=2, groupSize=4))
    return struct("VkDataGraphPipelineConstantARM", pNext=chain, id=constant.id, pConstantData=constant.data)
