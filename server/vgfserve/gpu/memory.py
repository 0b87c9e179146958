"""Device memory, and buffers packed into few allocations."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from vgfserve.gpu.api import Handle, Struct, query, struct, vk
from vgfserve.gpu.device import Device, Scope, destroy_object
from vgfserve.gpu.errors import OutOfDeviceMemoryError

ALIGNMENT = 256  # the most that a device may ask of a binding's offset
_BLOCK_BYTES = 1 << 28


@dataclass(frozen=True)
class Need:
    """What something that will live in memory requires of it."""

    size: int
    alignment: int = ALIGNMENT
    type_bits: int = 0xFFFFFFFF

    @classmethod
    def of(cls, requirements: Struct) -> "Need":
        return cls(requirements.size, requirements.alignment, requirements.memoryTypeBits)

    def __or__(self, other: "Need") -> "Need":
        """What two things that share memory require."""
        return Need(
            max(self.size, other.size), max(self.alignment, other.alignment), self.type_bits & other.type_bits
        )


class Memory:
    """One allocation. Host memory stays mapped, as `mapped`, until its scope closes."""

    def __init__(self, scope: Scope, need: Need, *, host: bool = False) -> None:
        device = scope.device
        created = vk.ffi.new("VkDeviceMemory*")
        description = struct(
            "VkMemoryAllocateInfo", allocationSize=need.size, memoryTypeIndex=_memory_type(device, need, host)
        )
        result = vk.vkAllocateMemory(device.handle, description, vk.NULL, created)
        device.check(result, f"allocating {need.size} bytes, with {device.memory_used} in use,")
        device.count(1, need.size)
        self.handle: Handle = created[0]
        self.mapped: NDArray[np.uint8] = np.empty(0, np.uint8)
        free = partial(destroy_object, device, "vkFreeMemory", self.handle, need.size)
        if not host:
            scope.defer(free)
            return
        address = vk.ffi.new("void**")
        if result := vk.vkMapMemory(device.handle, self.handle, 0, need.size, 0, address):
            free()
            device.check(result, "vkMapMemory")
        self.mapped = np.frombuffer(vk.ffi.buffer(address[0], need.size), np.uint8)
        device.free_when_unreferenced(self.mapped, free)
        scope.defer(partial(delattr, self, "mapped"))


@dataclass(frozen=True)
class Span:
    """A byte range of a buffer. Buffers of ours start where their `memory` does."""

    buffer: Handle
    offset: int
    size: int
    memory: Memory | None = None

    def part(self, offset: int, size: int) -> "Span":
        return replace(self, offset=self.offset + offset, size=size)

    @property
    def mapped(self) -> NDArray[np.uint8]:
        assert self.memory is not None
        return self.memory.mapped[self.offset : self.offset + self.size]


def round_up(size: int, multiple: int = ALIGNMENT) -> int:
    return -(-size // multiple) * multiple


def allocate_spans(scope: Scope, needs: Sequence[Need], *, host: bool = False) -> list[Span]:
    """A span for each need, in as few buffers as will hold them."""
    capacity = min(_BLOCK_BYTES, scope.device.target.max_buffer_bytes)
    spans: list[Span] = []
    while len(spans) < len(needs):
        block = Need(0)
        ranges: list[tuple[int, int]] = []
        for need in needs[len(spans) :]:
            offset = round_up(block.size, max(need.alignment, ALIGNMENT))
            if ranges and (offset + need.size > capacity or not block.type_bits & need.type_bits):
                break
            ranges.append((offset, need.size))
            block |= replace(need, size=offset + need.size)
        whole = _create_buffer(scope, block, host)
        spans += [whole.part(offset, size) for offset, size in ranges]
    return spans


def _create_buffer(scope: Scope, need: Need, host: bool) -> Span:
    device = scope.device
    if need.size > device.target.max_buffer_bytes:
        raise OutOfDeviceMemoryError(
            f"a buffer of {need.size} bytes is over the device's limit of {device.target.max_buffer_bytes}"
        )
    families = sorted({queue.family for queue in device.queues})
    size = max(need.size, 4)
    description = struct(
        "VkBufferCreateInfo",
        size=size,
        usage=vk.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT
        | vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT
        | vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT,
        sharingMode=vk.VK_SHARING_MODE_CONCURRENT if len(families) > 1 else vk.VK_SHARING_MODE_EXCLUSIVE,
        pQueueFamilyIndices=families,
    )
    buffer = scope.create("Buffer", description)
    own = query(vk.vkGetBufferMemoryRequirements, "VkMemoryRequirements", device.handle, buffer)
    memory = Memory(scope, need | Need.of(own), host=host)
    device.call("vkBindBufferMemory", buffer, memory.handle, 0)
    return Span(buffer, 0, size, memory)


def _memory_type(device: Device, need: Need, host: bool) -> int:
    local = vk.VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT
    visible = vk.VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | vk.VK_MEMORY_PROPERTY_HOST_COHERENT_BIT
    # Reading uncached host memory is a hundred times slower. Drivers list the plainest types first.
    wishes = (visible | vk.VK_MEMORY_PROPERTY_HOST_CACHED_BIT, visible) if host else (local, 0)
    memory = device.physical.memory
    for wanted in wishes:
        for index, kind in enumerate(memory.memoryTypes[0 : memory.memoryTypeCount]):
            fits = need.size <= memory.memoryHeaps[kind.heapIndex].size
            if need.type_bits >> index & 1 and kind.propertyFlags & wanted == wanted and fits:
                return index
    raise OutOfDeviceMemoryError(f"the device has no kind of memory that can hold these {need.size} bytes")
