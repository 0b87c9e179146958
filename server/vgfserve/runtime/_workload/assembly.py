"""What every importer shares: from declared resources and steps to a checked method."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from vgfserve.runtime._errors import InvalidWorkloadError, UnsupportedError
from vgfserve.runtime._workload.descriptions import Requirements
from vgfserve.runtime._workload.executables import (
    DescriptorBinding,
    Executable,
    ExecutableKind,
    LoweredModule,
    Module,
)
from vgfserve.runtime._workload.model import Constant, Method, Storage
from vgfserve.runtime._workload.resources import (
    Access,
    Resource,
    ResourceKind,
    Shape,
    Tiling,
    overlaps_itself,
)
from vgfserve.vgf import DescriptorType, PushConstantRange, Quantization

_KINDS = {
    DescriptorType.TENSOR_ARM: ResourceKind.TENSOR,
    DescriptorType.STORAGE_BUFFER: ResourceKind.STORAGE_BUFFER,
    DescriptorType.STORAGE_IMAGE: ResourceKind.IMAGE,
    DescriptorType.SAMPLED_IMAGE: ResourceKind.IMAGE,
    DescriptorType.COMBINED_IMAGE_SAMPLER: ResourceKind.IMAGE,
}
_MAX_CHANNELS = 4


@dataclass(frozen=True, eq=False)
class DeclaredResource:
    """What an importer knows of a resource. The rest follows from the steps and aliases around it."""

    name: str
    requirements: Requirements
    access: Access
    alias_group: int | None = None
    quantization: Quantization | None = None
    contents: Constant | None = None
    same_as: "DeclaredResource | None" = None  # if this is only a further name for that one
    described: Resource | None = None  # what callers already know it as

    @property
    def original(self) -> "DeclaredResource":
        return self.same_as or self

    @property
    def kind(self) -> ResourceKind:
        descriptor_type = self.requirements.descriptor_type
        if descriptor_type not in _KINDS:
            raise UnsupportedError(
                f"{self.name} is a {descriptor_type.name}; "
                "resources must be tensors, storage buffers or images"
            )
        return _KINDS[descriptor_type]


@dataclass(frozen=True)
class DeclaredStep:
    name: str
    module: Module
    bindings: Mapping[tuple[int, int], tuple[DeclaredResource, Access]]  # by set and binding
    constants: Mapping[int, Constant]
    dispatch: tuple[int, int, int]
    push_constant_ranges: tuple[PushConstantRange, ...]


def assemble_method(
    name: str,
    *,
    public: Sequence[DeclaredResource],
    arguments: Sequence[DeclaredResource],
    results: Sequence[DeclaredResource],
    steps: Sequence[DeclaredStep],
    checks: Mapping[DeclaredResource, tuple[str, ...]] | None = None,
) -> Method:
    """`public` numbers the arguments and results. Whatever else a step binds is an intermediate."""
    indices = {declared: index for index, declared in enumerate(public)}
    bound = [(step, declared) for step in steps for declared, _ in step.bindings.values()]
    everything = list(dict.fromkeys([*public, *(declared for _, declared in bound)]))
    in_graphs = {declared for step, declared in bound if step.module.kind is ExecutableKind.GRAPH}
    image_groups = {each.alias_group for each in everything if each.kind is ResourceKind.IMAGE} - {None}
    resources = {
        each: _resource(each, indices.get(each), each.original in in_graphs, each.alias_group in image_groups)
        for each in everything
    }

    groups: dict[DeclaredResource | int, list[DeclaredResource]] = defaultdict(list)
    for each in everything:
        groups[each.original if each.alias_group is None else each.alias_group].append(each)
    storages = tuple(
        Storage(
            members=tuple(resources[each] for each in group),
            tilings=_tilings({each: resources[each] for each in group}),
            constant=group[0].contents,
            in_graph=not in_graphs.isdisjoint(group),
        )
        for group in groups.values()
    )

    executables = {_executable(index, step, resources): step for index, step in enumerate(steps)}
    return Method(
        name=name,
        arguments=tuple(resources[each] for each in arguments),
        results=tuple(resources[each] for each in results),
        steps=tuple(executables),
        graph_constants={
            executable: step.constants
            for executable, step in executables.items()
            if executable.kind is ExecutableKind.GRAPH
        },
        storages=storages,
        synonyms={resources[each]: resources[each.same_as] for each in everything if each.same_as},
        checks={resources[each]: messages for each, messages in (checks or {}).items()},
        uses_state=any(
            isinstance(step.module, LoweredModule) and step.module.graph.graph.state for step in steps
        ),
    )


def _executable(index: int, step: DeclaredStep, resources: Mapping[DeclaredResource, Resource]) -> Executable:
    kind = step.module.kind
    return Executable(
        index=index,
        name=step.name,
        kind=kind,
        module=step.module,
        bindings=tuple(
            DescriptorBinding(*slot, resources[declared], access)
            for slot, (declared, access) in sorted(step.bindings.items())
        ),
        dispatch=step.dispatch,
        push_constant_ranges=step.push_constant_ranges if kind is ExecutableKind.COMPUTE else (),
    )


def _resource(declared: DeclaredResource, index: int | None, in_graph: bool, beside_image: bool) -> Resource:
    needs = declared.requirements
    shape, strides = _array_layout(needs, declared.kind)
    resource = declared.described or Resource(
        index=index,
        name=declared.name,
        kind=declared.kind,
        access=declared.access,
        dtype=needs.format.dtype,
        shape=shape,
        strides=strides,
        format=needs.format.value,
        format_name=needs.format.name,
        descriptor_type=needs.descriptor_type,
        alias_group=declared.alias_group,
        sampler=needs.sampler,
        quantization=declared.quantization,
        _in_graph=in_graph,
        _aliases_image=needs.image_aliasing or beside_image,
    )
    _check_layout(resource, needs.format.components)
    return resource


def _array_layout(needs: Requirements, kind: ResourceKind) -> tuple[Shape, Shape]:
    """The converter counts a texel's channels as the last dimension. Where a source does not, add it."""
    channels, image = needs.format.components, kind is ResourceKind.IMAGE
    counted = len(needs.shape) >= (3 if image else 2) and needs.shape[-1] == channels
    if counted or (channels == 1 and not image):
        return needs.shape, needs.strides
    return (*needs.shape, channels), (*needs.strides, needs.format.dtype.itemsize) if needs.strides else ()


def _check_layout(resource: Resource, channels: int) -> None:
    shape, strides = resource.shape, resource.strides
    if 0 in shape:
        raise InvalidWorkloadError(f"{resource.name} has the empty shape {list(shape)}")
    if any(stride % resource.dtype.itemsize for stride in strides) or overlaps_itself(resource, shape):
        raise InvalidWorkloadError(
            f"the strides {list(strides)} of {resource.name} must be whole elements, in bytes, and keep "
            f"the elements of {list(shape)} apart"
        )
    if resource.kind is ResourceKind.TENSOR and channels > 1:
        raise InvalidWorkloadError(f"{resource.name} is a tensor, which cannot be {resource.format_name}")
    if resource.kind is ResourceKind.IMAGE:
        if len(shape) < 3 or math.prod(shape[:-3]) != 1 or -1 in shape:
            raise UnsupportedError(
                f"{resource.name} is an image of {resource.format_name}, so its shape must be "
                f"[1, height, width, {channels}], not {list(shape)}"
            )
        texel = resource.dtype.itemsize * channels
        if strides and (strides[-2:] != (texel, resource.dtype.itemsize) or strides[-3] % texel):
            raise UnsupportedError(
                f"the strides of the image {resource.name} may only add whole texels to rows"
            )


def _tilings(group: Mapping[DeclaredResource, Resource]) -> tuple[Tiling, ...]:
    """Those that suit every member of a group, the default first."""
    kinds = {member.kind for member in group.values()}
    tensors = {declared: member for declared, member in group.items() if member.kind is ResourceKind.TENSOR}
    for declared, tensor in tensors.items():
        aliases_image = declared.requirements.image_aliasing or ResourceKind.IMAGE in kinds
        if aliases_image and tensor.shape and tensor.shape[-1] > _MAX_CHANNELS:
            raise InvalidWorkloadError(
                f"{tensor.name} aliases an image, so its innermost dimension must be at most "
                f"{_MAX_CHANNELS}, not {tensor.shape[-1]}"
            )
    must_be_linear = ResourceKind.STORAGE_BUFFER in kinds or any(each.strides for each in tensors.values())
    if any(declared.requirements.image_aliasing for declared in tensors):
        if must_be_linear:
            raise InvalidWorkloadError(
                f"{next(iter(tensors)).name} needs optimal tiling to alias an image, but linear tiling for "
                "explicit strides or a storage buffer in its alias group"
            )
        return (Tiling.OPTIMAL,)
    if must_be_linear:
        return (Tiling.LINEAR,)
    return (Tiling.OPTIMAL, Tiling.LINEAR) if ResourceKind.IMAGE in kinds else (Tiling.LINEAR, Tiling.OPTIMAL)
