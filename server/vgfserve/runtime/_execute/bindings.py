"""The objects and push constants that a prepared execution will use."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from vgfserve.gpu.api import Handle
from vgfserve.runtime._context.allocations import Allocation, check_bindable
from vgfserve.runtime._context.context import Context, device_of
from vgfserve.runtime._errors import UsageError
from vgfserve.runtime._workload.executables import Executable
from vgfserve.runtime._workload.resources import Resource, ResourceKind, Shape
from vgfserve.runtime._workload.workload import Payload, Workload, checked_payload


@dataclass(frozen=True)
class BufferBinding:
    """The caller's VkBuffer, from `offset` on. `size`, the bytes that follow, is checked if given."""

    buffer: Handle
    offset: int = 0
    size: int | None = None


@dataclass(frozen=True)
class TensorBinding:
    """The caller's VkTensorARM, for the data-graph back end."""

    tensor: Handle


@dataclass(frozen=True)
class ImageBinding:
    """The caller's VkImage, and a VkImageView of one mip level and array layer of it.

    Give `sampler` only where the resource requires one. `layout` is the image's current VkImageLayout, from
    which the first run or recording moves it to the required one; without it, the caller sees to that.
    """

    image: Handle
    view: Handle
    mip_level: int = 0
    array_layer: int = 0
    sampler: Handle | None = None
    layout: int | None = None


Bound = Allocation | BufferBinding | TensorBinding | ImageBinding


class BindingSet:
    """Binding again replaces. The caller's own objects must stay valid until the work on them is done."""

    def __init__(self, context: Context, workload: Workload, owner: object) -> None:
        """Use `Session.create_binding_set`."""
        self._context = context
        self._workload = workload
        self._owner = owner
        self._bound: dict[Resource, Bound] = {}
        self._push_constants: dict[int, bytes] = {}

    def bind_tensor(
        self, resource: Resource | str | int, tensor: Allocation | TensorBinding | BufferBinding
    ) -> None:
        """On the compute back end a tensor is a buffer, so the caller's own is a `BufferBinding`."""
        native = self._context.backend == "data-graph"
        self._bind(resource, ResourceKind.TENSOR, tensor, TensorBinding if native else BufferBinding)

    def bind_buffer(self, resource: Resource | str | int, buffer: Allocation | BufferBinding) -> None:
        self._bind(resource, ResourceKind.STORAGE_BUFFER, buffer, BufferBinding)

    def bind_image(self, resource: Resource | str | int, image: Allocation | ImageBinding) -> None:
        self._bind(resource, ResourceKind.IMAGE, image, ImageBinding)

    def bind_push_constants(self, executable: Executable | str | int, data: Payload) -> None:
        """Copy the executable's whole payload, which starts at offset 0."""
        found = self._workload.executable(executable)
        self._push_constants[found.index] = checked_payload(found, data)

    def push_constants(self, executable: Executable | str | int) -> bytes:
        return self._push_constants.get(self._workload.executable(executable).index, b"")

    def _bind(self, key: Resource | str | int, kind: ResourceKind, bound: Bound, own_type: type) -> None:
        resource = self._workload.resource(key)
        if resource.kind is not kind:
            raise UsageError(f"{resource.name!r} is a {resource.kind}, so it cannot be bound as a {kind}")
        if isinstance(bound, Allocation):
            check_bindable(bound, resource, device_of(self._context).device)
        elif not isinstance(bound, own_type):
            raise UsageError(
                f"on the {self._context.backend} back end, bind {resource.name!r} to an Allocation "
                f"or a {own_type.__name__}, not a {type(bound).__name__}"
            )
        elif null := [
            name for name in ("buffer", "tensor", "image", "view") if not getattr(bound, name, True)
        ]:
            raise UsageError(f"the {null[0]} in the binding of {resource.name!r} is null")
        has_sampler = isinstance(bound, ImageBinding) and bool(bound.sampler)
        if resource.requires_sampler and not has_sampler:
            raise UsageError(f"{resource.name!r} describes no sampler, so bind an ImageBinding that has one")
        if has_sampler and not resource.requires_sampler:
            raise UsageError(f"{resource.name!r} takes no sampler from the caller; leave it out")
        self._bound[resource] = bound


@dataclass(frozen=True)
class Snapshot:
    """A binding set at one moment, with an object for every public resource."""

    bound: Mapping[Resource, Bound]
    push_constants: Mapping[int, bytes]

    def input_shapes(self, inputs: Iterable[Resource]) -> dict[str, Shape]:
        """Those of the dynamic inputs that are bound to allocations."""
        return {
            resource.name: bound.shape
            for resource in inputs
            if isinstance(bound := self.bound[resource], Allocation) and -1 in resource.shape
        }


def take_snapshot(bindings: BindingSet, session: object) -> Snapshot:
    if bindings._owner is not session:
        raise UsageError("the binding set was created by another session")
    if missing := [repr(each.name) for each in bindings._workload.resources if each not in bindings._bound]:
        raise UsageError(f"bind {', '.join(missing)} before preparing")
    return Snapshot(dict(bindings._bound), dict(bindings._push_constants))
