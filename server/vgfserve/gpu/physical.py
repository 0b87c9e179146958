"""Physical devices: what they are, which to choose, and what the compiler may assume of one."""

import uuid
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from vgfserve.compiler.target import MatrixShape, Target, WorkgroupShape
from vgfserve.gpu import nvidia, vendors
from vgfserve.gpu.api import Handle, Struct, enumerate_all, query, struct, text, vk
from vgfserve.gpu.errors import DeviceUnavailableError
from vgfserve.gpu.instance import EMULATION_LAYERS, instance_function, split_version

DeviceKind = Literal["other", "integrated", "discrete", "virtual", "cpu"]
_KINDS: tuple[DeviceKind, ...] = ("other", "integrated", "discrete", "virtual", "cpu")  # VkPhysicalDeviceType
_PREFERENCE = ("discrete", "integrated", "virtual", "other", "cpu")
_MINIMUM_VERSION = (1, 2)
_LLVMPIPE_LOOP_BUDGET = 65535
_SUBGROUP_FEATURES = frozenset(("subgroupSizeControl", "computeFullSubgroups"))
_MATRIX_FEATURES = _SUBGROUP_FEATURES | {
    "cooperativeMatrix",
    "vulkanMemoryModel",
    "shaderInt8",
    "shaderFloat16",
}


@dataclass(frozen=True)
class DeviceInfo:
    """A Vulkan device, as its driver describes it."""

    index: int
    name: str
    kind: DeviceKind
    vendor_id: int
    driver: str
    api_version: str
    uuid: str
    memory_bytes: int
    cooperative_matrix: bool
    data_graph: bool

    @property
    def is_cpu(self) -> bool:
        return self.kind == "cpu"


class PhysicalDevice:
    def __init__(self, instance: Handle, handle: Handle, index: int, layers: Sequence[str] = ()) -> None:
        self.instance = instance
        self.handle = handle
        self.index = index
        self.properties = query(vk.vkGetPhysicalDeviceProperties, "VkPhysicalDeviceProperties", handle)
        self.limits = self.properties.limits
        self.version = split_version(self.properties.apiVersion)
        self.memory = query(
            vk.vkGetPhysicalDeviceMemoryProperties, "VkPhysicalDeviceMemoryProperties", handle
        )
        self.families = enumerate_all(
            vk.vkGetPhysicalDeviceQueueFamilyProperties, "VkQueueFamilyProperties", handle
        )
        self.extensions = frozenset(
            text(extension.extensionName)
            for layer in (vk.NULL, *(name.encode() for name in layers))
            for extension in enumerate_all(
                vk.vkEnumerateDeviceExtensionProperties, "VkExtensionProperties", handle, layer
            )
        )

    def more_properties(self, name: str) -> Struct:
        answer = struct(name)
        query(vk.vkGetPhysicalDeviceProperties2, "VkPhysicalDeviceProperties2", self.handle, chain=[answer])
        return answer

    @cached_property
    def info(self) -> DeviceInfo:
        driver = self.more_properties("VkPhysicalDeviceDriverProperties")
        identity = self.more_properties("VkPhysicalDeviceIDProperties")
        heaps = self.memory.memoryHeaps[0 : self.memory.memoryHeapCount]
        return DeviceInfo(
            index=self.index,
            name=text(self.properties.deviceName),
            kind=_KINDS[self.properties.deviceType],
            vendor_id=self.properties.vendorID,
            driver=f"{text(driver.driverName)} {text(driver.driverInfo)}",
            api_version=".".join(map(str, self.version)),
            uuid=str(uuid.UUID(bytes=bytes(identity.deviceUUID))),
            memory_bytes=max(heap.size for heap in heaps if heap.flags & vk.VK_MEMORY_HEAP_DEVICE_LOCAL_BIT),
            cooperative_matrix=bool(self._matrix_shapes),
            data_graph="VK_ARM_data_graph" in self.extensions,
        )

    def computes_on(self, family: int) -> bool:
        return 0 <= family < len(self.families) and bool(
            self.families[family].queueFlags & vk.VK_QUEUE_COMPUTE_BIT
        )

    def runs_graphs_natively(self) -> bool:
        """False also where the environment has switched Arm's emulation on."""
        layers = enumerate_all(vk.vkEnumerateDeviceLayerProperties, "VkLayerProperties", self.handle)
        return self.info.data_graph and not any(text(layer.layerName) in EMULATION_LAYERS for layer in layers)

    def target(self, features: Collection[str]) -> Target:
        """The limits of this device, and those of its abilities that the enabled features allow."""
        limits = self.limits
        version_11 = self.more_properties("VkPhysicalDeviceVulkan11Properties")
        version_12 = self.more_properties("VkPhysicalDeviceVulkan12Properties")
        dot_product = "shaderIntegerDotProduct" in features and bool(
            self.more_properties(
                "VkPhysicalDeviceShaderIntegerDotProductProperties"
            ).integerDotProduct4x8BitPackedSignedAccelerated
        )
        largest_buffer = min(version_11.maxMemoryAllocationSize, self.info.memory_bytes)
        if "VK_KHR_maintenance4" in self.extensions:
            largest_buffer = min(
                largest_buffer, self.more_properties("VkPhysicalDeviceMaintenance4Properties").maxBufferSize
            )
        x, y, z = limits.maxComputeWorkGroupCount
        holds_subgroups = _SUBGROUP_FEATURES.issubset(features)
        subgroup_size = version_11.subgroupSize
        workgroup_size = min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0])
        vendor, control = self.info.vendor_id, self._subgroup_control
        if holds_subgroups and self.can_choose_subgroup_size:
            subgroup_size = vendors.best_subgroup_size(
                vendor, control.minSubgroupSize, control.maxSubgroupSize
            )
            workgroup_size = min(workgroup_size, subgroup_size * control.maxComputeWorkgroupSubgroups)
        has_one_mode = version_12.roundingModeIndependence == vk.VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE
        target = Target(
            is_cpu=self.info.is_cpu,
            multiprocessors=self.multiprocessors or Target.multiprocessors,
            subgroup_size=subgroup_size,
            max_workgroup_count=(x, y, z),
            max_workgroup_size=workgroup_size,
            max_shared_bytes=limits.maxComputeSharedMemorySize,
            max_bindings=min(
                limits.maxPerStageDescriptorStorageBuffers,
                limits.maxDescriptorSetStorageBuffers,
                limits.maxPerStageResources,
            ),
            max_binding_bytes=min(limits.maxStorageBufferRange, largest_buffer),
            max_buffer_bytes=largest_buffer,
            binding_alignment=max(limits.minStorageBufferOffsetAlignment, 16),
            loop_budget=_LLVMPIPE_LOOP_BUDGET
            if version_12.driverID == vk.VK_DRIVER_ID_MESA_LLVMPIPE
            else None,
            storage_8bit="storageBuffer8BitAccess" in features,
            storage_16bit="storageBuffer16BitAccess" in features,
            packed_dot_product=dot_product,
            preserves_nan=bool(version_12.shaderSignedZeroInfNanPreserveFloat32),
            rounds_halves="shaderFloat16" in features
            and bool(version_12.shaderRoundingModeRTEFloat16)
            and bool(version_12.shaderRoundingModeRTEFloat32 or not has_one_mode),
            has_one_rounding_mode=has_one_mode,
            shuffles=holds_subgroups
            and bool(version_11.subgroupSupportedOperations & vk.VK_SUBGROUP_FEATURE_SHUFFLE_BIT),
            matrix_shapes=self._matrix_shapes if _MATRIX_FEATURES.issubset(features) else (),
        )
        target = vendors.with_registers(target, vendor, control.minSubgroupSize)
        if target.matrix_shapes and {"storageBuffer16BitAccess", *nvidia.FEATURES}.issubset(features):
            return self._with_workgroup_matrices(target)
        return target

    @cached_property
    def can_choose_subgroup_size(self) -> bool:
        """If not, a kernel gets the default size, since none of ours allows it to vary."""
        return bool(self._subgroup_control.requiredSubgroupSizeStages & vk.VK_SHADER_STAGE_COMPUTE_BIT)

    @property
    def may_emulate_matrices(self) -> bool:
        """Whether its cooperative matrices may be ordinary arithmetic, and slower than our vector kernels."""
        least = self._subgroup_control.minSubgroupSize
        return vendors.may_emulate_matrices(self.info.vendor_id, least)

    @cached_property
    def _subgroup_control(self) -> Struct:
        """All zeros on a driver that predates it."""
        name = "VkPhysicalDeviceSubgroupSizeControlProperties"
        is_known = self.version >= (1, 3) or "VK_EXT_subgroup_size_control" in self.extensions
        return self.more_properties(name) if is_known else struct(name)

    def _with_workgroup_matrices(self, target: Target) -> Target:
        limits = self.more_properties("VkPhysicalDeviceCooperativeMatrix2PropertiesNV")
        function = instance_function(self.instance, nvidia.LIST_DIMENSIONS)
        half, single = vk.VK_COMPONENT_TYPE_FLOAT16_KHR, vk.VK_COMPONENT_TYPE_FLOAT32_KHR
        shapes = tuple(
            WorkgroupShape(each.workgroupInvocations, each.MGranularity, each.NGranularity, each.KGranularity)
            for each in enumerate_all(
                function, "VkCooperativeMatrixFlexibleDimensionsPropertiesNV", self.handle
            )
            if (each.AType, each.BType, each.CType, each.ResultType) == (half, half, single, single)
            and each.scope == vk.VK_SCOPE_WORKGROUP_KHR
        )
        return replace(
            target,
            workgroup_shapes=shapes,
            max_workgroup_matrix=limits.cooperativeMatrixFlexibleDimensionsMaxDimension,
            workgroup_matrix_bytes=limits.cooperativeMatrixWorkgroupScopeReservedSharedMemory,
        )

    @cached_property
    def multiprocessors(self) -> int | None:
        """None if the driver does not say."""
        if "VK_NV_shader_sm_builtins" in self.extensions:
            return int(self.more_properties("VkPhysicalDeviceShaderSMBuiltinsPropertiesNV").shaderSMCount)
        if "VK_AMD_shader_core_properties" in self.extensions:
            cores = self.more_properties("VkPhysicalDeviceShaderCorePropertiesAMD")
            return int(
                cores.shaderEngineCount * cores.shaderArraysPerEngineCount * cores.computeUnitsPerShaderArray
            )
        return None

    @cached_property
    def _matrix_shapes(self) -> tuple[MatrixShape, ...]:
        if "VK_KHR_cooperative_matrix" not in self.extensions:
            return ()
        operands: dict[tuple[int, int], Literal["int8", "fp16"]] = {
            (vk.VK_COMPONENT_TYPE_SINT8_KHR, vk.VK_COMPONENT_TYPE_SINT32_KHR): "int8",
            (vk.VK_COMPONENT_TYPE_FLOAT16_KHR, vk.VK_COMPONENT_TYPE_FLOAT32_KHR): "fp16",
        }
        function = instance_function(self.instance, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR")
        shapes = [
            MatrixShape(operands[shape.AType, shape.CType], shape.MSize, shape.NSize, shape.KSize)
            for shape in enumerate_all(function, "VkCooperativeMatrixPropertiesKHR", self.handle)
            if (shape.AType, shape.CType) in operands
            and (shape.BType, shape.ResultType) == (shape.AType, shape.CType)
            and shape.scope == vk.VK_SCOPE_SUBGROUP_KHR
            and not shape.saturatingAccumulation
        ]
        return tuple(dict.fromkeys(shapes))


def physical_devices(instance: Handle, layers: Sequence[str] = ()) -> list[PhysicalDevice]:
    try:
        handles = enumerate_all(vk.vkEnumeratePhysicalDevices, "VkPhysicalDevice", instance)
    except DeviceUnavailableError:  # what the loader answers when its drivers find no hardware
        return []
    return [PhysicalDevice(instance, handle, index, layers) for index, handle in enumerate(handles)]


def choose_device(devices: Sequence[DeviceInfo], wanted: str | int) -> DeviceInfo:
    """The best of the devices that match "auto", "gpu", "cpu" or an index."""
    choice = str(wanted).strip().lower()
    if choice.isdecimal():
        matches = [device for device in devices if device.index == int(choice)]
    elif choice in ("auto", "gpu", "cpu"):
        matches = [device for device in devices if choice == "auto" or device.is_cpu == (choice == "cpu")]
    else:
        raise DeviceUnavailableError(f"the device must be auto, gpu, cpu or an index, not {wanted!r}")
    usable = [
        device for device in matches if tuple(map(int, device.api_version.split("."))) >= _MINIMUM_VERSION
    ]
    if not usable:
        found = "; ".join(
            f"{each.index}: {each.name} ({each.kind}, Vulkan {each.api_version})" for each in devices
        )
        raise DeviceUnavailableError(
            f"no device with Vulkan 1.2 or later matches {choice!r} (found {found or 'none'}). "
            "`vgf-serve doctor` explains what is missing"
        )
    return min(usable, key=lambda device: (_PREFERENCE.index(device.kind), -device.memory_bytes))
