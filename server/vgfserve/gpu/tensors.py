"""Tensor objects of VK_ARM_tensors."""

from dataclasses import dataclass

from vgfserve.gpu.api import Handle, Struct, query, struct, vk
from vgfserve.gpu.device import Scope
from vgfserve.gpu.memory import Memory, Need


@dataclass(frozen=True)
class TensorDescription:
    format: int
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None
    usage: int
    linear: bool

    def struct(self) -> Struct:
        return struct(
            "VkTensorDescriptionARM",
            tiling=vk.VK_TENSOR_TILING_LINEAR_ARM if self.linear else vk.VK_TENSOR_TILING_OPTIMAL_ARM,
            format=self.format,
            pDimensions=self.shape,
            pStrides=self.strides,
            usage=self.usage,
        )


@dataclass(frozen=True)
class Tensor:
    handle: Handle
    view: Handle
    shape: tuple[int, ...]


class UnboundTensor:
    """A tensor that has no memory yet, so that it can share some with a buffer."""

    def __init__(self, scope: Scope, description: TensorDescription) -> None:
        self._scope = scope
        self._description = description
        self._handle = scope.create(
            "TensorARM", struct("VkTensorCreateInfoARM", pDescription=description.struct())
        )
        answer = query(
            scope.device.function("vkGetTensorMemoryRequirementsARM"),
            "VkMemoryRequirements2",
            scope.device.handle,
            struct("VkTensorMemoryRequirementsInfoARM", tensor=self._handle),
        )
        self.need = Need.of(answer.memoryRequirements)

    def bind(self, memory: Memory, offset: int = 0) -> Tensor:
        binding = struct(
            "VkBindTensorMemoryInfoARM", tensor=self._handle, memory=memory.handle, memoryOffset=offset
        )
        self._scope.device.call("vkBindTensorMemoryARM", 1, binding)
        return view_tensor(self._scope, self._handle, self._description)


def view_tensor(scope: Scope, tensor: Handle, description: TensorDescription) -> Tensor:
    view = struct("VkTensorViewCreateInfoARM", tensor=tensor, format=description.format)
    return Tensor(tensor, scope.create("TensorViewARM", view), description.shape)
