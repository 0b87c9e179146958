"""A logical device, its queues, and the scopes that own everything made from it."""

import atexit
import threading
import weakref
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from vgfserve.gpu import nvidia
from vgfserve.gpu.api import Handle, Struct, check, ffi_for, struct, vk
from vgfserve.gpu.errors import DeviceLostError, DeviceUnavailableError
from vgfserve.gpu.features import feature_request, supported_features
from vgfserve.gpu.pace import Pace
from vgfserve.gpu.physical import PhysicalDevice


@dataclass
class Queue:
    handle: Handle
    family: int
    lock: threading.Lock = field(default_factory=threading.Lock)


class Device:
    """Thread-safe. `upload_queue` and `download_queue` are copy engines, where the device has them."""

    def __init__(
        self, physical: PhysicalDevice, handle: Handle, queue: Queue, features: Collection[str]
    ) -> None:
        self.physical = physical
        self.handle = handle
        self.features = frozenset(features)
        self.target = physical.target(self.features)
        self.pace = Pace.of(physical)
        self.queue = queue
        self.upload_queue: Queue | None = None
        self.download_queue: Queue | None = None
        self.lost = False
        self.abandoned = False
        self.closed = False
        self.object_count = 0
        self.memory_used = 0
        # Re-entrant, because the garbage collector may free mapped memory at any point.
        self.lock = threading.RLock()
        self.scopes: dict[Scope, None] = {}
        self._mappings: set[Callable[[], None]] = set()  # what frees each
        self._destroy: Callable[[], None] | None = None

    @classmethod
    def create(
        cls,
        physical: PhysicalDevice,
        after: Callable[[], None],
        *,
        data_graph: bool,
        cooperative_matrix: bool,
    ) -> "Device":
        """A device of our own. `after` runs once it has been destroyed."""
        features = set(supported_features(physical.handle, physical.extensions, data_graph=data_graph))
        if "pipelineRobustness" in features:  # then only clients' shaders pay for bounds checks
            features.discard("robustBufferAccess")
        if not cooperative_matrix:
            features.discard("cooperativeMatrix")
        # Intel's driver has a part of the extension, under which every matrix must have a size of at most 0.
        if not features.issuperset(["cooperativeMatrix", *nvidia.FEATURES]):
            features -= set(nvidia.FEATURES)
        counts = _choose_queues(physical, data_graph)
        chain, extensions = feature_request(features, physical.extensions)
        description = struct(
            "VkDeviceCreateInfo",
            pNext=chain,
            pQueueCreateInfos=[
                struct("VkDeviceQueueCreateInfo", queueFamilyIndex=family, pQueuePriorities=[1.0] * count)
                for family, count in counts.items()
            ],
            ppEnabledExtensionNames=extensions,
        )
        created = vk.ffi.new("VkDevice*")
        check(vk.vkCreateDevice(physical.handle, description, vk.NULL, created), "vkCreateDevice")
        handle = created[0]
        main, *copiers = [
            _queue(handle, family, index) for family, count in counts.items() for index in range(count)
        ]
        device = cls(physical, handle, main, features)
        device.upload_queue, device.download_queue, *_ = *copiers, None, None

        def destroy() -> None:
            vk.vkDestroyDevice(handle, vk.NULL)
            after()

        device._destroy = destroy
        return device

    def avoid_matrices(self) -> None:
        """Our own kernels then use none, though a client's shader still may."""
        self.target = replace(self.target, matrix_shapes=(), workgroup_shapes=())

    @property
    def queues(self) -> list[Queue]:
        return [queue for queue in (self.queue, self.upload_queue, self.download_queue) if queue]

    def function(self, name: str) -> Any:
        if "ARM" not in name:
            return getattr(vk, name)
        return ffi_for(name).cast(f"PFN_{name}", vk.vkGetDeviceProcAddr(self.handle, name.encode()))

    def call(self, name: str, *arguments: Any) -> None:
        self.check(self.function(name)(self.handle, *arguments) or 0, name)

    def check(self, result: int, what: str) -> None:
        if result == vk.VK_ERROR_DEVICE_LOST:
            self.lost = True
        check(result, what)

    def check_alive(self) -> None:
        if self.lost:
            raise DeviceLostError("the device is lost; create a new context")

    def count(self, objects: int, size: int = 0) -> None:
        with self.lock:
            self.object_count += objects
            self.memory_used += size

    def free_when_unreferenced(self, mapping: object, free: Callable[[], None]) -> None:
        """Keep mapped memory for as long as any array points into it, so that none can dangle."""
        with self.lock:
            self._mappings.add(free)
            weakref.finalize(mapping, self._free_mapping, free).atexit = False

    def abandon(self) -> None:
        """Give up on work that never ends. What it may still be using is never freed."""
        self.lost = self.abandoned = True

    def close_at_exit(self) -> None:
        """Arm's layers crash as the process ends if one of their devices is still there."""
        atexit.register(self.close, despite_arrays=True)

    def close(self, *, despite_arrays: bool = False) -> None:
        with self.lock:
            scopes = list(self.scopes)
        for scope in reversed(scopes):
            scope.destroy()
        with self.lock:
            # An application is about to destroy the device that it lent, arrays or not.
            if despite_arrays or self._destroy is None:
                for free in list(self._mappings):
                    self._free_mapping(free)
            self.closed = True
            self._destroy_if_unused()

    def _free_mapping(self, free: Callable[[], None]) -> None:
        with self.lock:
            if free in self._mappings:
                free()
                self._mappings.remove(free)
                self._destroy_if_unused()

    def _destroy_if_unused(self) -> None:
        if self.closed and not self._mappings and not self.abandoned and self._destroy:
            destroy, self._destroy = self._destroy, None
            atexit.unregister(self.close)
            destroy()


class Scope:
    """Owns Vulkan objects, and destroys them, newest first, when the last of its holders lets go."""

    def __init__(self, device: Device) -> None:
        device.check_alive()
        self.device = device
        self.closed = False
        self._holders = 1
        self._cleanups: list[Callable[[], object]] = []
        with device.lock:
            device.scopes[self] = None

    def defer(self, cleanup: Callable[[], object]) -> None:
        self._cleanups.append(cleanup)

    def hold(self, other: "Scope") -> bool:
        """Keep another scope alive as long as this one. False if it is already gone."""
        with self.device.lock:
            if other.closed or not other._holders:
                return False
            other._holders += 1
        self.defer(other.release)
        return True

    def create(self, kind: str, description: Struct) -> Handle:
        created = ffi_for(kind).new(f"Vk{kind}*")
        self.device.call(f"vkCreate{kind}", description, vk.NULL, created)
        return self.own(kind, created[0])

    def own(self, kind: str, handle: Handle) -> Handle:
        self.device.count(1)
        self.defer(partial(destroy_object, self.device, f"vkDestroy{kind}", handle))
        return handle

    def release(self) -> None:
        with self.device.lock:
            self._holders -= 1
            if self._holders:
                return
        self.destroy()

    def destroy(self) -> None:
        with self.device.lock:
            if self.closed:
                return
            self.closed = True
            del self.device.scopes[self]
        while self._cleanups:
            self._cleanups.pop()()


def destroy_object(device: Device, function: str, handle: Handle, size: int = 0) -> None:
    if not device.abandoned:
        device.call(function, handle, vk.NULL)
        device.count(-1, -size)


@contextmanager
def building(device: Device) -> Iterator[Scope]:
    """A new scope that outlives the block, unless the block fails."""
    scope = Scope(device)
    try:
        yield scope
    except BaseException:
        scope.release()
        raise


@contextmanager
def temporary(device: Device) -> Iterator[Scope]:
    scope = Scope(device)
    try:
        yield scope
    finally:
        scope.release()


def _choose_queues(physical: PhysicalDevice, data_graph: bool) -> dict[int, int]:
    """How many queues to take from each family: one that computes, then up to two that only copy."""
    needed = vk.VK_QUEUE_COMPUTE_BIT | (vk.VK_QUEUE_DATA_GRAPH_BIT_ARM if data_graph else 0)
    computing = [
        index for index, family in enumerate(physical.families) if family.queueFlags & needed == needed
    ]
    if not computing:
        raise DeviceUnavailableError(f"{physical.info.name} has no queue for this back end")
    counts = {computing[0]: 1}
    optional = vk.VK_QUEUE_SPARSE_BINDING_BIT | vk.VK_QUEUE_PROTECTED_BIT
    for index, family in enumerate(physical.families):
        if family.queueFlags & ~optional == vk.VK_QUEUE_TRANSFER_BIT and not data_graph:
            return counts | {index: min(family.queueCount, 2)}
    return counts


def _queue(device: Handle, family: int, index: int) -> Queue:
    queue = vk.ffi.new("VkQueue*")
    vk.vkGetDeviceQueue(device, family, index, queue)
    return Queue(queue[0], family)
