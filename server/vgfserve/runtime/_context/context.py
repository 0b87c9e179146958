"""The device that workloads run on."""

import logging
import math
import os
from collections.abc import Collection
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self, get_args

from vgfserve.compiler import DiskCache
from vgfserve.gpu.api import Handle, handle
from vgfserve.gpu.device import Device, Queue
from vgfserve.gpu.errors import DeviceUnavailableError
from vgfserve.gpu.instance import Instance, find_emulation_layers
from vgfserve.gpu.physical import DeviceInfo, PhysicalDevice, choose_device, physical_devices
from vgfserve.runtime._context.allocations import Allocation, allocate
from vgfserve.runtime._context.closable import ContextManaged
from vgfserve.runtime._context.open_device import OpenDevice
from vgfserve.runtime._errors import UsageError, expect
from vgfserve.runtime._workload.resources import Resource, ResourceKind, Shape, Tiling

Backend = Literal["auto", "compute", "data-graph"]

_MATRIX_VARIABLE = "VGF_COOPERATIVE_MATRIX"
_SUBMIT_VARIABLE = "VGF_SUBMIT_SECONDS"

log = logging.getLogger("vgfserve.runtime")


@dataclass(frozen=True)
class VulkanHandles:
    """A context's Vulkan objects, as cffi handles of the `vulkan` package."""

    instance: Handle
    physical_device: Handle
    device: Handle
    queue_family: int
    queue: Handle


def list_devices() -> tuple[DeviceInfo, ...]:
    with closing(Instance()) as instance:
        return tuple(physical.info for physical in physical_devices(instance.handle))


class Context(ContextManaged):
    """A device and a back end. Thread-safe. Closing it closes everything that was made from it."""

    def __init__(self, device: Device, backend: Backend, cache_dir: str | os.PathLike[str] | None) -> None:
        """Use `create` or `wrap`."""
        physical = device.physical
        if seconds := _submit_seconds():
            device.pace = replace(device.pace, submit_seconds=seconds)
        self.info: DeviceInfo = replace(physical.info, cooperative_matrix=bool(device.target.matrix_shapes))
        self.backend: Backend = backend
        self.features: frozenset[str] = device.features
        self.handles = VulkanHandles(
            physical.instance, physical.handle, device.handle, device.queue.family, device.queue.handle
        )
        self._device = device
        cache = None if cache_dir is None else DiskCache(Path(cache_dir))
        self._opened = OpenDevice(device, cache, native_tensors=backend == "data-graph")

    @classmethod
    def create(
        cls,
        device: str | int = "auto",
        backend: str = "auto",
        cache_dir: str | os.PathLike[str] | None = None,
        *,
        cooperative_matrix: bool | None = None,
    ) -> Self:
        """Open a device: "auto", "gpu", "cpu" or an index from `list_devices`.

        Compiled kernels and pipelines are kept in `cache_dir`. Cooperative matrices are used where they
        are hardware, unless `cooperative_matrix`, or else VGF_COOPERATIVE_MATRIX (auto, on or off), decides.
        """
        backend = _checked_backend(backend)
        with ExitStack() as unless_kept:
            instance = unless_kept.enter_context(closing(Instance()))
            physical = _choose(instance, device)
            if backend == "data-graph" and not physical.info.data_graph:
                if not find_emulation_layers():
                    raise DeviceUnavailableError(
                        f"{physical.info.name} lacks VK_ARM_data_graph, and Arm's emulation layers are not "
                        "installed. Install vgf-serve[emulation], or use the compute back end"
                    )
                unless_kept.close()
                instance = unless_kept.enter_context(closing(Instance(emulation=True)))
                physical = _choose(instance, device)
            data_graph = backend == "data-graph" or (backend == "auto" and physical.runs_graphs_natively())
            choice = _matrix_choice() if cooperative_matrix is None else cooperative_matrix
            # A CPU driver emulates them, several times more slowly than it runs the vector kernels.
            enabled = not physical.info.is_cpu if choice is None else choice
            opened = Device.create(
                physical, instance.close, data_graph=data_graph, cooperative_matrix=enabled
            )
            _apply_matrix_choice(opened, choice)
            unless_kept.pop_all()
            unless_kept.callback(opened.close)
            if instance.layers:
                opened.close_at_exit()
            context = cls(opened, "data-graph" if data_graph else "compute", cache_dir)
            unless_kept.pop_all()
        if context.info.is_cpu and str(device).strip().lower() == "auto":
            log.warning(
                "No GPU was found, so workloads will run slowly on the CPU (%s). "
                "`vgf-serve doctor` explains what is missing.",
                context.info.name,
            )
        return context

    @classmethod
    def wrap(
        cls,
        instance: Handle | int,
        physical_device: Handle | int,
        device: Handle | int,
        queue_family: int,
        queue: Handle | int,
        *,
        features: Collection[str] = (),
        backend: str = "auto",
        cache_dir: str | os.PathLike[str] | None = None,
    ) -> Self:
        """Use the application's Vulkan 1.2 objects, which stay its own and must outlive the context.

        Vulkan cannot tell what a device has enabled, so `features` names that, as in "shaderInt8", and
        nothing else is used. The application must not use the queue during a call into this library.
        """
        backend = _checked_backend(backend)
        if not all((instance, physical_device, device, queue)):
            raise UsageError("the instance, physical device, device and queue must not be null")
        if isinstance(features, str):
            raise UsageError(f"give the features as a list of names, such as [{features!r}]")
        wanted = handle("VkPhysicalDevice", physical_device)
        matches = [each for each in physical_devices(handle("VkInstance", instance)) if each.handle == wanted]
        if not matches:
            raise UsageError("the physical device does not belong to the instance")
        physical = matches[0]
        choose_device([physical.info], "auto")
        if not physical.computes_on(queue_family):
            raise UsageError(f"queue family {queue_family} cannot run compute work")
        can_run_graphs = {"dataGraph", "tensors"}.issubset(features)
        if backend == "data-graph" and not can_run_graphs:
            raise UsageError(
                "the data-graph back end needs the features dataGraph and tensors; enable and list them"
            )
        data_graph = backend == "data-graph" or (
            backend == "auto" and can_run_graphs and physical.runs_graphs_natively()
        )
        wrapped = Device(
            physical, handle("VkDevice", device), Queue(handle("VkQueue", queue), queue_family), features
        )
        _apply_matrix_choice(wrapped, _matrix_choice())
        return cls(wrapped, "data-graph" if data_graph else "compute", cache_dir)

    @property
    def memory_used(self) -> int:
        """Bytes of Vulkan memory held now, mapped staging memory included."""
        return self._device.memory_used

    @property
    def object_count(self) -> int:
        """Vulkan objects alive now."""
        return self._device.object_count

    @property
    def lost(self) -> bool:
        return self._device.lost

    def create_tensor(
        self, resource: Resource, tiling: Tiling = Tiling.LINEAR, *, shape: Shape | None = None
    ) -> Allocation:
        """Zeroed storage for a tensor; on the compute back end, a buffer. A dynamic one needs its `shape`."""
        return self._allocate(resource, ResourceKind.TENSOR, tiling, shape)

    def create_buffer(self, resource: Resource, *, shape: Shape | None = None) -> Allocation:
        return self._allocate(resource, ResourceKind.STORAGE_BUFFER, Tiling.LINEAR, shape)

    def create_image(self, resource: Resource, tiling: Tiling = Tiling.OPTIMAL) -> Allocation:
        """A zeroed image and its view, already in the resource's required layout."""
        return self._allocate(resource, ResourceKind.IMAGE, tiling, None)

    def abandon(self) -> None:
        """Give up on endless work: calls now raise DeviceLostError, and closing neither waits nor frees."""
        self._device.abandon()

    def close(self) -> None:
        self._opened.close()

    def _allocate(
        self, resource: Resource, kind: ResourceKind, tiling: Tiling, shape: Shape | None
    ) -> Allocation:
        expect(resource, Resource, "give one of `workload.resources`")
        if resource.kind is not kind:
            raise UsageError(f"{resource.name!r} is a {resource.kind}, not a {kind}")
        with self._opened.building() as scope:
            native_tensors = self._opened.native_tensors
            return allocate(scope, resource, Tiling(tiling), shape, native_tensors=native_tensors)


def device_of(context: Context) -> OpenDevice:
    return context._opened


def _checked_backend(backend: str) -> str:
    name = str(backend).strip().lower()
    if name not in get_args(Backend):
        raise UsageError(f"the back end must be auto, compute or data-graph, not {backend!r}")
    return name


def _matrix_choice() -> bool | None:
    choice = os.environ.get(_MATRIX_VARIABLE, "").strip().lower() or "auto"
    if choice not in ("auto", "on", "off"):
        raise UsageError(f"{_MATRIX_VARIABLE} must be auto, on or off, not {choice!r}")
    return None if choice == "auto" else choice == "on"


def _apply_matrix_choice(device: Device, choice: bool | None) -> None:
    if device.physical.may_emulate_matrices if choice is None else not choice:
        device.avoid_matrices()


def _submit_seconds() -> float | None:
    if not (text := os.environ.get(_SUBMIT_VARIABLE, "").strip()):
        return None
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not seconds > 0:
        raise UsageError(f"{_SUBMIT_VARIABLE} must be a number of seconds above 0, or inf, not {text!r}")
    return seconds


def _choose(instance: Instance, wanted: str | int) -> PhysicalDevice:
    devices = physical_devices(instance.handle, instance.layers)
    return devices[choose_device([device.info for device in devices], wanted).index]
