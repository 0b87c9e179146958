"""Declarations for Arm's tensor and data-graph extensions, which are newer than the `vulkan` package."""

from functools import cache
from typing import Any

CONSTANTS = {
    "VK_DESCRIPTOR_TYPE_TENSOR_ARM": 1000460000,
    "VK_PIPELINE_BIND_POINT_DATA_GRAPH_ARM": 1000507000,
    "VK_QUEUE_DATA_GRAPH_BIT_ARM": 0x400,
    "VK_TENSOR_TILING_OPTIMAL_ARM": 0,
    "VK_TENSOR_TILING_LINEAR_ARM": 1,
    "VK_DATA_GRAPH_PIPELINE_SESSION_BIND_POINT_NEURAL_ACCELERATOR_STATISTICS_ARM": 1000676000,
    "VK_DATA_GRAPH_PIPELINE_SESSION_BIND_POINT_TYPE_MEMORY_ARM": 0,
}

# Each struct's sType, and its members after sType and pNext. Handles and other structs are plain pointers.
_CHAINED: dict[str, tuple[int | None, str]] = {
    "VkTensorDescriptionARM": (
        1000460006,
        "int32_t tiling, format; uint32_t dimensionCount; int64_t *pDimensions, *pStrides; uint64_t usage;",
    ),
    "VkTensorCreateInfoARM": (
        1000460000,
        "uint64_t flags; void *pDescription; int32_t sharingMode;"
        "uint32_t queueFamilyIndexCount, *pQueueFamilyIndices;",
    ),
    "VkTensorViewCreateInfoARM": (1000460001, "uint64_t flags; void *tensor; int32_t format;"),
    "VkBindTensorMemoryInfoARM": (1000460002, "void *tensor, *memory; uint64_t memoryOffset;"),
    "VkWriteDescriptorSetTensorARM": (1000460003, "uint32_t tensorViewCount; void **pTensorViews;"),
    "VkTensorMemoryRequirementsInfoARM": (1000460007, "void *tensor;"),
    "VkPhysicalDeviceTensorFeaturesARM": (
        1000460009,
        "uint32_t tensorNonPacked, shaderTensorAccess, shaderStorageTensorArrayDynamicIndexing,"
        "shaderStorageTensorArrayNonUniformIndexing, descriptorBindingStorageTensorUpdateAfterBind, tensors;",
    ),
    "VkTensorCopyARM": (1000460012, "uint32_t dimensionCount; uint64_t *pSrcOffset, *pDstOffset, *pExtent;"),
    "VkCopyTensorInfoARM": (
        1000460011,
        "void *srcTensor, *dstTensor; uint32_t regionCount; VkTensorCopyARM *pRegions;",
    ),
    "VkDataGraphPipelineResourceInfoARM": (1000507002, "uint32_t descriptorSet, binding, arrayElement;"),
    "VkDataGraphPipelineConstantARM": (1000507003, "uint32_t id; void *pConstantData;"),
    "VkDataGraphPipelineCreateInfoARM": (
        1000507000,
        "uint64_t flags; void *layout; uint32_t resourceInfoCount;"
        "VkDataGraphPipelineResourceInfoARM *pResourceInfos;",
    ),
    "VkDataGraphPipelineSessionCreateInfoARM": (1000507001, "uint64_t flags; void *dataGraphPipeline;"),
    "VkDataGraphPipelineSessionMemoryRequirementsInfoARM": (
        1000507004,
        "void *session; int32_t bindPoint; uint32_t objectIndex;",
    ),
    "VkBindDataGraphPipelineSessionMemoryInfoARM": (
        1000507005,
        "void *session; int32_t bindPoint; uint32_t objectIndex; void *memory; uint64_t memoryOffset;",
    ),
    "VkPhysicalDeviceDataGraphFeaturesARM": (
        1000507006,
        "uint32_t dataGraph, dataGraphUpdateAfterBind, dataGraphSpecializationConstants,"
        "dataGraphDescriptorBuffer, dataGraphShaderModule;",
    ),
    "VkDataGraphPipelineShaderModuleCreateInfoARM": (
        1000507007,
        "void *module; char *pName; void *pSpecializationInfo; uint32_t constantCount;"
        "VkDataGraphPipelineConstantARM *pConstants;",
    ),
    "VkDataGraphPipelineSessionBindPointRequirementsInfoARM": (1000507011, "void *session;"),
    "VkDataGraphPipelineSessionBindPointRequirementARM": (
        1000507012,
        "int32_t bindPoint, bindPointType; uint32_t numObjects;",
    ),
    "VkDataGraphPipelineIdentifierCreateInfoARM": (1000507013, "uint32_t identifierSize; void *pIdentifier;"),
    "VkDataGraphPipelineConstantTensorSemiStructuredSparsityInfoARM": (
        1000507015,
        "uint32_t dimension, zeroCount, groupSize;",
    ),
    "VkDataGraphPipelineNeuralStatisticsCreateInfoARM": (1000676000, "uint32_t allowNeuralStatistics;"),
    "VkDataGraphPipelineSessionNeuralStatisticsCreateInfoARM": (1000676001, "int32_t mode;"),
    "VkPhysicalDeviceDataGraphNeuralAcceleratorStatisticsFeaturesARM": (
        1000676002,
        "uint32_t dataGraphNeuralAcceleratorStatistics;",
    ),
    # Khronos has not published the numbers of VK_ARM_data_graph_binaries. Its structs are used only once the
    # `vulkan` package has them.
    "VkPhysicalDeviceDataGraphBinariesFeaturesARM": (None, "uint32_t dataGraphBinaries;"),
    "VkPhysicalDeviceDataGraphBinariesPropertiesARM": (
        None,
        "uint64_t dataGraphPipelineBinaryDataAlignment;",
    ),
    "VkDataGraphPipelineBinaryCreateInfoARM": (
        None,
        "uint32_t applicationBacked; size_t dataSize; void *pData;",
    ),
}
STRUCTURE_TYPES = {name: structure_type for name, (structure_type, _) in _CHAINED.items()}

_HANDLES_AND_FUNCTIONS = """
typedef void *VkTensorARM, *VkTensorViewARM, *VkDataGraphPipelineSessionARM;
typedef int32_t (*PFN_vkCreateTensorARM)(void*, void*, void*, void*);
typedef int32_t (*PFN_vkCreateTensorViewARM)(void*, void*, void*, void*);
typedef int32_t (*PFN_vkCreateDataGraphPipelineSessionARM)(void*, void*, void*, void*);
typedef void (*PFN_vkDestroyTensorARM)(void*, void*, void*);
typedef void (*PFN_vkDestroyTensorViewARM)(void*, void*, void*);
typedef void (*PFN_vkDestroyDataGraphPipelineSessionARM)(void*, void*, void*);
typedef void (*PFN_vkGetTensorMemoryRequirementsARM)(void*, void*, void*);
typedef int32_t (*PFN_vkBindTensorMemoryARM)(void*, uint32_t, void*);
typedef void (*PFN_vkCmdCopyTensorARM)(void*, void*);
typedef int32_t (*PFN_vkCreateDataGraphPipelinesARM)(void*, void*, void*, uint32_t, void*, void*, void*);
typedef int32_t (*PFN_vkGetDataGraphPipelineSessionBindPointRequirementsARM)(void*, void*, void*, void*);
typedef void (*PFN_vkGetDataGraphPipelineSessionMemoryRequirementsARM)(void*, void*, void*);
typedef int32_t (*PFN_vkBindDataGraphPipelineSessionMemoryARM)(void*, uint32_t, void*);
typedef void (*PFN_vkCmdDispatchDataGraphARM)(void*, void*, void*);
"""


@cache
def declarations() -> Any:
    import cffi

    ffi = cffi.FFI()
    structs = [
        f"typedef struct {{ int32_t sType; void *pNext; {members} }} {name};"
        for name, (_, members) in _CHAINED.items()
    ]
    ffi.cdef("\n".join([*structs, _HANDLES_AND_FUNCTIONS]))
    return ffi
