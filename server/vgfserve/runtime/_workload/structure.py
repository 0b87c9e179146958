"""From a VGF's tables to resources, executables, and the groups of resources that share storage."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from vgfserve import vgf
from vgfserve.runtime._errors import InvalidWorkloadError, UnsupportedError
from vgfserve.runtime._workload.executables import (
    DescriptorBinding,
    Executable,
    ExecutableKind,
    Module,
    ModuleImplementation,
)
from vgfserve.runtime._workload.resources import (
    Access,
    Resource,
    ResourceKind,
    Shape,
    Tiling,
    overlaps_itself,
)
from vgfserve.vgf import DescriptorType

_KINDS = {
    DescriptorType.TENSOR_ARM: ResourceKind.TENSOR,
    DescriptorType.STORAGE_BUFFER: ResourceKind.STORAGE_BUFFER,
    DescriptorType.STORAGE_IMAGE: ResourceKind.IMAGE,
    DescriptorType.SAMPLED_IMAGE: ResourceKind.IMAGE,
    DescriptorType.COMBINED_IMAGE_SAMPLER: ResourceKind.IMAGE,
}
_MAX_CHANNELS = 4


@dataclass(frozen=True, eq=False)
class Storage:
    """Resources that hold the same bytes: an alias group, or one resource alone."""

    members: tuple[Resource, ...]
    tilings: tuple[Tiling, ...]  # those that suit every member, the default first
    constant: memoryview | None

    @property
    def is_public(self) -> bool:
        return any(member.index is not None for member in self.members)


class Structure:
    """`implementations` replace modules' code by index. `image_aliasing` lists tensors that must be able to
    alias an image outside the workload. Public resources are the inputs and then the outputs, unless they
    are `in_table_order`."""

    def __init__(
        self,
        file: vgf.VgfFile,
        implementations: Mapping[int, ModuleImplementation] | None = None,
        image_aliasing: Collection[int] = (),
        *,
        in_table_order: bool = False,
    ) -> None:
        self.file = file
        self._image_aliasing = image_aliasing
        self._graph_entries = {
            slot.resource
            for segment in file.segments
            if segment.kind is vgf.ModuleKind.GRAPH
            for slot in _slots(segment)
        }
        self._image_groups = {
            entry.alias_group
            for entry in file.resources
            if entry.descriptor_type is not None and _KINDS.get(entry.descriptor_type) is ResourceKind.IMAGE
        } - {None}

        self.public, self.inputs, self.outputs = self._read_interface(in_table_order)
        self._by_entry = {resource._entry: resource for resource in reversed(self.public)}
        self.modules = tuple(
            _read_module(index, module, (implementations or {}).get(index))
            for index, module in enumerate(file.modules)
        )
        self.executables = tuple(
            self._read_executable(index, segment) for index, segment in enumerate(file.segments)
        )
        self.storages = self._group(
            [*self.public, *(each for each in self._by_entry.values() if each.index is None)]
        )
        self.storage_of = {member: storage for storage in self.storages for member in storage.members}

    def is_batchable(self, backend: str) -> bool:
        return (
            backend == "compute"
            and all(executable.kind is ExecutableKind.GRAPH for executable in self.executables)
            and all(
                storage.constant is None and len({member._entry for member in storage.members}) == 1
                for storage in self.storages
            )
        )

    def _read_interface(self, in_table_order: bool) -> tuple[tuple[Resource, ...], ...]:
        public: dict[tuple[str, int], Resource] = {}
        read = {(endpoint.name, endpoint.resource): endpoint for endpoint in self.file.inputs}
        written = {(endpoint.name, endpoint.resource): endpoint for endpoint in self.file.outputs}
        endpoints = list((read | written).items())
        if in_table_order:
            endpoints.sort(key=lambda item: item[1].resource)
        for index, (key, endpoint) in enumerate(endpoints):
            resource = self._read_resource(endpoint.resource, endpoint.name)
            public[key] = replace(
                resource,
                index=index,
                access=_access(key in read, key in written),
                quantization=endpoint.quantization,
            )
        return (
            tuple(public.values()),
            tuple(public[key] for key in read),
            tuple(public[key] for key in written),
        )

    def _read_resource(self, index: int, name: str) -> Resource:
        entry = self.file.resources[index]
        descriptor_type = (
            DescriptorType.STORAGE_BUFFER if entry.descriptor_type is None else entry.descriptor_type
        )
        if descriptor_type not in _KINDS:
            raise UnsupportedError(
                f"{name} is a {descriptor_type.name}; resources must be tensors, storage buffers or images"
            )
        kind = _KINDS[descriptor_type]
        shape, strides = _array_layout(entry, kind)
        resource = Resource(
            index=None,
            name=name,
            kind=kind,
            access=Access.READ if entry.category is vgf.Category.CONSTANT else Access.READ_WRITE,
            dtype=entry.format.dtype,
            shape=shape,
            strides=strides,
            format=entry.format.value,
            format_name=entry.format.name,
            descriptor_type=descriptor_type,
            alias_group=entry.alias_group,
            sampler=entry.sampler,
            quantization=None,
            _entry=index,
            _components=entry.format.components,
            _in_graph=index in self._graph_entries,
            _aliases_image=index in self._image_aliasing or entry.alias_group in self._image_groups,
        )
        _check_layout(resource)
        return resource

    def _read_executable(self, index: int, segment: vgf.Segment) -> Executable:
        read = {slot.resource for slot in segment.inputs}
        written = {slot.resource for slot in segment.outputs}
        bindings = {}
        for group in segment.descriptor_sets:
            for slot in group.bindings:
                if slot.resource not in self._by_entry:
                    self._by_entry[slot.resource] = self._read_resource(
                        slot.resource, f"resource {slot.resource}"
                    )
                resource = self._by_entry[slot.resource]
                listed = slot.resource in read or slot.resource in written
                access = (
                    _access(slot.resource in read, slot.resource in written) if listed else resource.access
                )
                bindings[group.index, slot.binding] = DescriptorBinding(
                    group.index, slot.binding, resource, access
                )
        module = self.modules[segment.module]
        return Executable(
            index=index,
            name=segment.name,
            kind=module.kind,
            module=module,
            bindings=tuple(bindings[slot] for slot in sorted(bindings)),
            dispatch=segment.dispatch,
            push_constant_ranges=segment.push_constant_ranges
            if module.kind is ExecutableKind.COMPUTE
            else (),
        )

    def _group(self, resources: Sequence[Resource]) -> tuple[Storage, ...]:
        groups: dict[tuple[str, int], list[Resource]] = defaultdict(list)
        for resource in resources:
            alone = resource.alias_group is None
            groups[("entry", resource._entry) if alone else ("alias", resource.alias_group or 0)].append(
                resource
            )
        constants = {constant.resource: constant.data for constant in self.file.constants}
        return tuple(
            Storage(tuple(members), self._tilings(members), constants.get(members[0]._entry))
            for members in groups.values()
        )

    def _tilings(self, members: Sequence[Resource]) -> tuple[Tiling, ...]:
        tensors = [member for member in members if member.kind is ResourceKind.TENSOR]
        for tensor in tensors:
            if tensor._aliases_image and tensor.shape and tensor.shape[-1] > _MAX_CHANNELS:
                raise InvalidWorkloadError(
                    f"{tensor.name} aliases an image, so its innermost dimension must be at most "
                    f"{_MAX_CHANNELS}, not {tensor.shape[-1]}"
                )
        has_buffer = any(member.kind is ResourceKind.STORAGE_BUFFER for member in members)
        must_be_linear = has_buffer or any(tensor.strides for tensor in tensors)
        if any(tensor._entry in self._image_aliasing for tensor in tensors):
            if must_be_linear:
                raise InvalidWorkloadError(
                    f"{tensors[0].name} needs optimal tiling to alias an image, but linear tiling for "
                    "explicit strides or a storage buffer in its alias group"
                )
            return (Tiling.OPTIMAL,)
        if must_be_linear:
            return (Tiling.LINEAR,)
        has_image = len(tensors) < len(members)
        return (Tiling.OPTIMAL, Tiling.LINEAR) if has_image else (Tiling.LINEAR, Tiling.OPTIMAL)


def _slots(segment: vgf.Segment) -> list[vgf.BindingSlot]:
    return [slot for group in segment.descriptor_sets for slot in group.bindings]


def _access(read: bool, written: bool) -> Access:
    return Access.READ_WRITE if read and written else Access.READ if read else Access.WRITE


def _read_module(index: int, module: vgf.Module, implementation: ModuleImplementation | None) -> Module:
    if implementation is None and module.language is not None:
        implementation = ModuleImplementation(module.language, module.code)
    kind = ExecutableKind.GRAPH if module.kind is vgf.ModuleKind.GRAPH else ExecutableKind.COMPUTE
    return Module(index, module.name, kind, module.entry_point or "main", implementation)


def _array_layout(entry: vgf.Resource, kind: ResourceKind) -> tuple[Shape, Shape]:
    """The converter counts a texel's channels as the last dimension. Where a file does not, add it."""
    channels, image = entry.format.components, kind is ResourceKind.IMAGE
    counted = len(entry.shape) >= (3 if image else 2) and entry.shape[-1] == channels
    if counted or (channels == 1 and not image):
        return entry.shape, entry.strides
    return (*entry.shape, channels), (*entry.strides, entry.format.dtype.itemsize) if entry.strides else ()


def _check_layout(resource: Resource) -> None:
    shape, strides = resource.shape, resource.strides
    if 0 in shape:
        raise InvalidWorkloadError(f"{resource.name} has the empty shape {list(shape)}")
    if any(stride % resource.dtype.itemsize for stride in strides) or overlaps_itself(resource, shape):
        raise InvalidWorkloadError(
            f"the strides {list(strides)} of {resource.name} must be whole elements, in bytes, and keep "
            f"the elements of {list(shape)} apart"
        )
    if resource.kind is ResourceKind.TENSOR and resource._components > 1:
        raise InvalidWorkloadError(f"{resource.name} is a tensor, which cannot be {resource.format_name}")
    if resource.kind is ResourceKind.IMAGE:
        if len(shape) < 3 or math.prod(shape[:-3]) != 1 or -1 in shape:
            raise UnsupportedError(
                f"{resource.name} is an image of {resource.format_name}, so its shape must be "
                f"[1, height, width, {resource._components}], not {list(shape)}"
            )
        texel = resource.dtype.itemsize * resource._components
        if strides and (strides[-2:] != (texel, resource.dtype.itemsize) or strides[-3] % texel):
            raise UnsupportedError(
                f"the strides of the image {resource.name} may only add whole texels to rows"
            )
