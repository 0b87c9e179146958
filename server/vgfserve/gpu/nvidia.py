"""Declarations for VK_NV_cooperative_matrix2, which is newer than the `vulkan` package."""

from functools import cache
from typing import Any

FEATURES = (
    "cooperativeMatrixWorkgroupScope",
    "cooperativeMatrixFlexibleDimensions",
    "cooperativeMatrixReductions",
    "cooperativeMatrixConversions",
    "cooperativeMatrixPerElementOperations",
    "cooperativeMatrixTensorAddressing",
)
LIST_DIMENSIONS = "vkGetPhysicalDeviceCooperativeMatrixFlexibleDimensionsPropertiesNV"

# Each struct's sType, and its members after sType and pNext. All of them have 32 bits.
_STRUCTS = {
    "VkPhysicalDeviceCooperativeMatrix2FeaturesNV": (
        1000593000,
        ", ".join((*FEATURES, "cooperativeMatrixBlockLoads")),
    ),
    "VkCooperativeMatrixFlexibleDimensionsPropertiesNV": (
        1000593001,
        "MGranularity, NGranularity, KGranularity, AType, BType, CType, ResultType,"
        "saturatingAccumulation, scope, workgroupInvocations",
    ),
    "VkPhysicalDeviceCooperativeMatrix2PropertiesNV": (
        1000593002,
        "cooperativeMatrixWorkgroupScopeMaxWorkgroupSize, cooperativeMatrixFlexibleDimensionsMaxDimension,"
        "cooperativeMatrixWorkgroupScopeReservedSharedMemory",
    ),
}
STRUCTURE_TYPES = {name: structure_type for name, (structure_type, _) in _STRUCTS.items()}


def declares(name: str) -> bool:
    return name in _STRUCTS or name == LIST_DIMENSIONS


@cache
def declarations() -> Any:
    import cffi

    ffi = cffi.FFI()
    for name, (_, members) in _STRUCTS.items():
        ffi.cdef(f"typedef struct {{ int32_t sType; void *pNext; uint32_t {members}; }} {name};")
    ffi.cdef(f"typedef int32_t (*PFN_{LIST_DIMENSIONS})(void*, void*, void*);")
    return ffi
