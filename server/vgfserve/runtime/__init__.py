"""Runs VGF workloads, ExecuTorch programs, compute shaders and data graphs on a Vulkan device."""

from vgfserve.compiler import Precision
from vgfserve.gpu.errors import (
    DeviceError,
    DeviceLostError,
    DeviceTimeoutError,
    DeviceUnavailableError,
    OutOfDeviceMemoryError,
)
from vgfserve.gpu.physical import DeviceInfo
from vgfserve.runtime._build.compiled import CompiledExecution
from vgfserve.runtime._build.options import (
    BinaryStorage,
    DataGraphBinary,
    Limits,
    RobustAccess,
    Robustness,
    SessionOptions,
    StatisticsMode,
)
from vgfserve.runtime._build.plan import Plan, Step
from vgfserve.runtime._context.allocations import Allocation
from vgfserve.runtime._context.context import Context, VulkanHandles, list_devices
from vgfserve.runtime._errors import (
    InvalidInputError,
    InvalidWorkloadError,
    LimitExceededError,
    MissingModuleError,
    UnsupportedError,
    UsageError,
    WorkloadError,
)
from vgfserve.runtime._execute.bindings import BindingSet, BufferBinding, ImageBinding, TensorBinding
from vgfserve.runtime._execute.prepared import PreparedExecution
from vgfserve.runtime._execute.sequence import Sequence
from vgfserve.runtime._execute.session import Session
from vgfserve.runtime._execute.staged import StagedExecution
from vgfserve.runtime._workload.descriptions import GraphConstant, Requirements, ResourceDescription
from vgfserve.runtime._workload.executables import (
    DescriptorBinding,
    Executable,
    ExecutableKind,
    Feature,
    Module,
    ModuleImplementation,
    supports,
)
from vgfserve.runtime._workload.model import Signature, StateTensor
from vgfserve.runtime._workload.resources import Access, Resource, ResourceKind, Tiling
from vgfserve.runtime._workload.workload import Workload

__all__ = [
    "Access",
    "Allocation",
    "BinaryStorage",
    "BindingSet",
    "BufferBinding",
    "CompiledExecution",
    "Context",
    "DataGraphBinary",
    "DescriptorBinding",
    "DeviceError",
    "DeviceInfo",
    "DeviceLostError",
    "DeviceTimeoutError",
    "DeviceUnavailableError",
    "Executable",
    "ExecutableKind",
    "Feature",
    "GraphConstant",
    "ImageBinding",
    "InvalidInputError",
    "InvalidWorkloadError",
    "LimitExceededError",
    "Limits",
    "MissingModuleError",
    "Module",
    "ModuleImplementation",
    "OutOfDeviceMemoryError",
    "Plan",
    "Precision",
    "PreparedExecution",
    "Requirements",
    "Resource",
    "ResourceDescription",
    "ResourceKind",
    "RobustAccess",
    "Robustness",
    "Sequence",
    "Session",
    "SessionOptions",
    "Signature",
    "StagedExecution",
    "StateTensor",
    "StatisticsMode",
    "Step",
    "TensorBinding",
    "Tiling",
    "UnsupportedError",
    "UsageError",
    "VulkanHandles",
    "Workload",
    "WorkloadError",
    "list_devices",
    "supports",
]
