"""Describing a workload of one shader or one graph, without a file."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from vgfserve import vgf
from vgfserve.runtime._errors import InvalidWorkloadError, expect, integers, translating
from vgfserve.runtime._workload.executables import ModuleImplementation
from vgfserve.runtime._workload.resources import Access, Shape
from vgfserve.runtime._workload.structure import Structure
from vgfserve.vgf import Category, DescriptorType, Format, SamplerConfig
from vgfserve.vgf._validation import validate


@dataclass(frozen=True)
class Requirements:
    """What kind of thing a resource is. Make one with `tensor`, `buffer` or `image`."""

    descriptor_type: DescriptorType
    format: Format
    shape: Shape
    strides: Shape = ()
    sampler: SamplerConfig | None = None
    image_aliasing: bool = False

    @classmethod
    def tensor(
        cls,
        dtype: DTypeLike,
        shape: Sequence[int],
        strides: Sequence[int] = (),
        *,
        image_aliasing: bool = False,
    ) -> Self:
        """`strides` are in bytes. `image_aliasing` is for a tensor that will share memory with an image."""
        return cls(
            DescriptorType.TENSOR_ARM,
            _format(dtype),
            integers(shape, "the shape"),
            integers(strides, "the strides"),
            None,
            image_aliasing,
        )

    @classmethod
    def buffer(cls, dtype: DTypeLike, shape: Sequence[int]) -> Self:
        return cls(DescriptorType.STORAGE_BUFFER, _format(dtype), integers(shape, "the shape"))

    @classmethod
    def image(
        cls, format: Format | int | str, width: int, height: int, *, sampled: bool | SamplerConfig = False
    ) -> Self:
        """A storage image, unless it is `sampled`: with the given configuration, or if True, with a
        sampler that the caller binds."""
        with translating():
            texel = Format.of(format)
        kind = DescriptorType.COMBINED_IMAGE_SAMPLER if sampled else DescriptorType.STORAGE_IMAGE
        sampler = None if isinstance(sampled, bool) else sampled
        return cls(
            kind, texel, (1, *integers((height, width), "the size"), texel.components), sampler=sampler
        )


@dataclass(frozen=True)
class ResourceDescription:
    name: str
    set: int
    binding: int
    access: Access
    requirements: Requirements
    alias_group: int | None = None

    def __post_init__(self) -> None:
        expect(self.access, Access, f"give the access of {self.name!r} as an Access")
        expect(self.requirements, Requirements, f"describe {self.name!r} with Requirements")


@dataclass(frozen=True)
class GraphConstant:
    """The value of the graph's OpGraphConstantARM with this id. It is borrowed, and must not change."""

    id: int
    value: NDArray[Any] = field(repr=False)
    sparsity_dimension: int | None = None  # the axis along which it is 2:4 sparse

    def __post_init__(self) -> None:
        expect(self.value, np.ndarray | np.generic, f"give constant {self.id} as a NumPy array")


def describe_one(
    module: vgf.Module,
    implementation: ModuleImplementation | None,
    resources: Sequence[ResourceDescription],
    constants: Sequence[GraphConstant] = (),
    dispatch: Sequence[int] = (0, 0, 0),
    push_constant_ranges: Sequence[vgf.PushConstantRange] = (),
) -> Structure:
    """The tables of a VGF with one segment, so that it is checked and run like any other."""
    expect(implementation, ModuleImplementation | None, "give a module's code as a ModuleImplementation")
    if len({resource.name for resource in resources}) < len(resources):
        raise InvalidWorkloadError("each resource needs a name of its own")
    for pushed in push_constant_ranges:
        expect(pushed, vgf.PushConstantRange, "give each range as a vgfserve.vgf.PushConstantRange")
    dispatch = integers(dispatch, "the dispatch")
    if len(dispatch) != 3:
        raise InvalidWorkloadError(f"the dispatch must be three numbers, not {list(dispatch)}")
    entries = [_entry(resource) for resource in resources]
    slots = [vgf.BindingSlot(resource.binding, index) for index, resource in enumerate(resources)]
    inputs = tuple(slot for slot in slots if resources[slot.resource].access != Access.WRITE)
    outputs = tuple(slot for slot in slots if resources[slot.resource].access != Access.READ)
    sets = tuple(
        vgf.DescriptorSet(number, tuple(slot for slot in slots if resources[slot.resource].set == number))
        for number in sorted({resource.set for resource in resources})
    )
    stored = []
    for constant in constants:
        value = np.asarray(constant.value, constant.value.dtype.newbyteorder("="), order="C")
        stored.append(
            vgf.Constant(len(entries), value.reshape(-1).view(np.uint8).data, constant.sparsity_dimension)
        )
        entries.append(vgf.Resource(Category.CONSTANT, None, _format(value.dtype), value.shape))
    x, y, z = dispatch
    segment = vgf.Segment(
        module.kind,
        module.name,
        0,
        sets,
        inputs,
        outputs,
        tuple(vgf.ConstantBinding(constant.id, index) for index, constant in enumerate(constants)),
        (x, y, z),
        tuple(push_constant_ranges),
    )

    def endpoints(side: Sequence[vgf.BindingSlot]) -> tuple[vgf.Endpoint, ...]:
        return tuple(
            vgf.Endpoint(resources[slot.resource].name, slot.binding, slot.resource) for slot in side
        )

    file = vgf.VgfFile(
        (module,), tuple(entries), tuple(stored), (segment,), endpoints(inputs), endpoints(outputs)
    )
    with translating():
        validate(file)
    aliasing = [index for index, resource in enumerate(resources) if resource.requirements.image_aliasing]
    return Structure(file, {0: implementation} if implementation else None, aliasing, in_table_order=True)


def _entry(resource: ResourceDescription) -> vgf.Resource:
    needs = resource.requirements
    category = Category.INPUT if resource.access == Access.READ else Category.OUTPUT
    return vgf.Resource(
        category,
        needs.descriptor_type,
        needs.format,
        needs.shape,
        needs.strides,
        needs.sampler,
        resource.alias_group,
    )


def _format(dtype: DTypeLike) -> Format:
    with translating():
        return Format.from_dtype(dtype)
