"""The device features that are enabled where they exist, by their names in the Vulkan specification."""

from collections.abc import Collection
from dataclasses import dataclass

from vgfserve.gpu import nvidia
from vgfserve.gpu.api import Handle, Struct, query, struct, structure_type, vk


@dataclass(frozen=True)
class _Group:
    struct: str
    extension: str | None
    names: str


# Buffer device addresses are left out: with them, a client's shader could reach any request's memory.
_CORE = _Group(
    "VkPhysicalDeviceFeatures",
    None,
    "robustBufferAccess shaderInt16 shaderInt64 shaderFloat64 shaderImageGatherExtended "
    "shaderStorageImageExtendedFormats shaderStorageImageReadWithoutFormat "
    "shaderStorageImageWriteWithoutFormat",
)
_GROUPS = (
    _Group(
        "VkPhysicalDeviceVulkan11Features",
        None,
        "storageBuffer16BitAccess uniformAndStorageBuffer16BitAccess storagePushConstant16",
    ),
    _Group(
        "VkPhysicalDeviceVulkan12Features",
        None,
        "storageBuffer8BitAccess uniformAndStorageBuffer8BitAccess storagePushConstant8 "
        "shaderFloat16 shaderInt8 "
        "shaderBufferInt64Atomics shaderSharedInt64Atomics scalarBlockLayout uniformBufferStandardLayout "
        "samplerMirrorClampToEdge shaderSubgroupExtendedTypes vulkanMemoryModel vulkanMemoryModelDeviceScope",
    ),
    _Group(
        "VkPhysicalDeviceSubgroupSizeControlFeatures",
        "VK_EXT_subgroup_size_control",
        "subgroupSizeControl computeFullSubgroups",
    ),
    _Group(
        "VkPhysicalDeviceShaderIntegerDotProductFeatures",
        "VK_KHR_shader_integer_dot_product",
        "shaderIntegerDotProduct",
    ),
    _Group("VkPhysicalDeviceMaintenance4Features", "VK_KHR_maintenance4", "maintenance4"),
    _Group("VkPhysicalDeviceSynchronization2Features", "VK_KHR_synchronization2", "synchronization2"),
    _Group("VkPhysicalDeviceImageRobustnessFeatures", "VK_EXT_image_robustness", "robustImageAccess"),
    _Group(
        "VkPhysicalDevicePipelineRobustnessFeaturesEXT", "VK_EXT_pipeline_robustness", "pipelineRobustness"
    ),
    _Group("VkPhysicalDeviceCooperativeMatrixFeaturesKHR", "VK_KHR_cooperative_matrix", "cooperativeMatrix"),
    _Group(
        "VkPhysicalDeviceCooperativeMatrix2FeaturesNV", "VK_NV_cooperative_matrix2", " ".join(nvidia.FEATURES)
    ),
    _Group(
        "VkPhysicalDeviceShaderAtomicFloatFeaturesEXT",
        "VK_EXT_shader_atomic_float",
        "shaderBufferFloat32Atomics shaderBufferFloat32AtomicAdd shaderSharedFloat32Atomics "
        "shaderSharedFloat32AtomicAdd",
    ),
)
_DATA_GRAPH_GROUPS = (
    _Group(
        "VkPhysicalDeviceTensorFeaturesARM", "VK_ARM_tensors", "tensors shaderTensorAccess tensorNonPacked"
    ),
    _Group(
        "VkPhysicalDeviceDataGraphFeaturesARM",
        "VK_ARM_data_graph",
        "dataGraph dataGraphShaderModule dataGraphSpecializationConstants",
    ),
    _Group(
        "VkPhysicalDeviceDataGraphNeuralAcceleratorStatisticsFeaturesARM",
        "VK_ARM_data_graph_neural_accelerator_statistics",
        "dataGraphNeuralAcceleratorStatistics",
    ),
    _Group("VkPhysicalDeviceDataGraphBinariesFeaturesARM", "VK_ARM_data_graph_binaries", "dataGraphBinaries"),
)
# Extensions that VK_ARM_data_graph depends on, and that have no feature of use here.
_DATA_GRAPH_EXTENSIONS = (
    "VK_KHR_maintenance5",
    "VK_KHR_deferred_host_operations",
    "VK_ARM_data_graph_instruction_set_tosa",
)


def supported_features(physical: Handle, extensions: Collection[str], *, data_graph: bool) -> frozenset[str]:
    groups = [
        group
        for group in _GROUPS + (_DATA_GRAPH_GROUPS if data_graph else ())
        if group.extension in (None, *extensions) and structure_type(group.struct)
    ]
    chain = [struct(group.struct) for group in groups]
    core = query(vk.vkGetPhysicalDeviceFeatures2, "VkPhysicalDeviceFeatures2", physical, chain=chain)
    answers = zip([_CORE, *groups], [core.features, *chain], strict=True)
    return frozenset(
        name for group, answer in answers for name in group.names.split() if getattr(answer, name)
    )


def feature_request(features: Collection[str], available: Collection[str]) -> tuple[list[Struct], list[str]]:
    """The structs to chain to VkDeviceCreateInfo, and the extensions, that enable these features."""

    def enabled(group: _Group) -> dict[str, int]:
        return {name: 1 for name in group.names.split() if name in features}

    groups = [group for group in _GROUPS + _DATA_GRAPH_GROUPS if enabled(group)]
    chain = [struct("VkPhysicalDeviceFeatures2", features=enabled(_CORE))]
    chain += [struct(group.struct, **enabled(group)) for group in groups]
    extensions = [group.extension for group in groups if group.extension]
    if "dataGraph" in features:
        extensions += [name for name in _DATA_GRAPH_EXTENSIONS if name in available]
    return chain, extensions


# The SPIR-V capabilities that Vulkan 1.2 has no feature for: the basics, subgroups and float controls.
_CORE_CAPABILITIES = {0, 1, 40, 43, 44, 46, 47, 49, 50, 51, 4437, 5301, *range(61, 69), *range(4464, 4469)}
# What each of the others needs enabled. One in neither list is refused, since a driver may crash on it.
_CAPABILITY_FEATURES = {
    9: "shaderFloat16",
    10: "shaderFloat64",
    11: "shaderInt64",
    12: "shaderBufferInt64Atomics",
    22: "shaderInt16",
    25: "shaderImageGatherExtended",
    39: "shaderInt8",
    55: "shaderStorageImageReadWithoutFormat",
    56: "shaderStorageImageWriteWithoutFormat",
    4174: "shaderTensorAccess",
    4212: "shaderFloat8",
    4433: "storageBuffer16BitAccess",
    4434: "uniformAndStorageBuffer16BitAccess",
    4435: "storagePushConstant16",
    4441: "variablePointersStorageBuffer",
    4442: "variablePointers",
    4448: "storageBuffer8BitAccess",
    4449: "uniformAndStorageBuffer8BitAccess",
    4450: "storagePushConstant8",
    5116: "shaderBFloat16Type",
    5345: "vulkanMemoryModel",
    5346: "vulkanMemoryModelDeviceScope",
    5347: "bufferDeviceAddress",
    **dict.fromkeys(range(6016, 6020), "shaderIntegerDotProduct"),
    6022: "cooperativeMatrix",
    6033: "shaderBufferFloat32AtomicAdd",
}


def missing_feature(capability: int, features: Collection[str]) -> str | None:
    feature = _CAPABILITY_FEATURES.get(capability)
    if capability in _CORE_CAPABILITIES or feature in features:
        return None
    return f"the Vulkan feature {feature}" if feature else f"the SPIR-V capability {capability}"
