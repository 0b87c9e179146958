"""The rules that hold within and between a VGF's tables. Reader and writer both apply them."""

import math
from collections.abc import Sequence
from typing import TypeVar

from vgfserve.vgf import rules
from vgfserve.vgf._errors import VgfFormatError
from vgfserve.vgf._layout import ABSENT
from vgfserve.vgf._tables import (
    Category,
    Constant,
    Endpoint,
    Language,
    ModuleKind,
    Resource,
    Segment,
    VgfFile,
)

T = TypeVar("T")


def validate(file: VgfFile) -> None:
    for index, module in enumerate(file.modules):
        if module.kind is ModuleKind.GRAPH and module.language not in (None, Language.SPIRV):
            raise VgfFormatError(f"module {index} is a graph, which must be SPIR-V and not source text")
        if module.language is Language.SPIRV and len(module.code) % 4:
            raise VgfFormatError(f"module {index} is not a whole number of SPIR-V words")
    for index, resource in enumerate(file.resources):
        _check_resource(resource, f"resource {index}")
    for index, constant in enumerate(file.constants):
        _check_constant(file, constant, f"constant {index}")
    for index, segment in enumerate(file.segments):
        _check_segment(file, segment, f"segment {index}")
    _check_endpoints(file, file.inputs, "input")
    _check_endpoints(file, file.outputs, "output")


def _entry(table: Sequence[T], index: int, what: str, owner: str) -> T:
    if not 0 <= index < len(table):
        raise VgfFormatError(f"{owner}: {what} index {index} is out of range; the file has {len(table)}")
    return table[index]


def _check_resource(resource: Resource, owner: str) -> None:
    rules.check_shape(resource.shape, resource.strides, owner)
    if resource.alias_group == ABSENT:
        raise VgfFormatError(f"{owner} is in alias group {ABSENT}, which in a file means none")
    if resource.category is Category.CONSTANT:
        if resource.alias_group is not None:
            raise VgfFormatError(f"{owner} is a constant, which cannot be in an alias group")
    elif resource.descriptor_type is None:
        raise VgfFormatError(f"{owner} has no descriptor type, but is not a constant")
    rules.check_sampler(resource.sampler, owner)


def _check_constant(file: VgfFile, constant: Constant, owner: str) -> None:
    resource = _entry(file.resources, constant.resource, "resource", owner)
    if resource.category is not Category.CONSTANT:
        raise VgfFormatError(f"{owner} belongs to resource {constant.resource}, which is not a constant")
    if -1 in resource.shape:
        raise VgfFormatError(f"{owner} has the dynamic shape {list(resource.shape)}")
    rules.check_sparsity(constant.sparsity_dimension, resource.shape, owner)
    needed = math.prod(resource.shape) * resource.format.size
    if len(constant.data) < needed:
        raise VgfFormatError(
            f"{owner} is cut short: it has {len(constant.data):,} bytes, "
            f"but {list(resource.shape)} of {resource.format.name} needs {needed:,}"
        )


def _check_segment(file: VgfFile, segment: Segment, owner: str) -> None:
    module = _entry(file.modules, segment.module, "module", owner)
    if module.kind is not segment.kind:
        raise VgfFormatError(f"{owner} is of kind {segment.kind.name}, but its module is {module.kind.name}")
    if len(segment.dispatch) != 3:
        raise VgfFormatError(f"{owner} has a dispatch shape of {len(segment.dispatch)} numbers, not 3")
    bindings = [(group.index, slot) for group in segment.descriptor_sets for slot in group.bindings]
    for slot in (*segment.inputs, *segment.outputs, *(slot for _, slot in bindings)):
        _entry(file.resources, slot.resource, "resource", owner)
    rules.check_distinct(
        ((index, slot.binding) for index, slot in set(bindings)), f"{owner}: set and binding"
    )
    for binding in segment.constants:
        _entry(file.constants, binding.constant, "constant", owner)
    rules.check_distinct(
        (binding.graph_id for binding in set(segment.constants)), f"{owner}: graph constant id"
    )
    rules.check_push_constant_ranges(segment.push_constant_ranges, owner)


def _check_endpoints(file: VgfFile, endpoints: Sequence[Endpoint], side: str) -> None:
    for index, endpoint in enumerate(endpoints):
        resource = _entry(file.resources, endpoint.resource, "resource", f"{side} {index}")
        if resource.descriptor_type is None:
            raise VgfFormatError(f"{side} {index} is resource {endpoint.resource}, which cannot be bound")
    rules.check_distinct((endpoint.name for endpoint in endpoints), f"the {side} name")
