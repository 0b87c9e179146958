"""Imports one shader or one graph from the caller's descriptions, as a model with one method of one step."""

from collections.abc import Mapping, Sequence

import numpy as np

from vgfserve.runtime._errors import InvalidWorkloadError, expect, integers, translating
from vgfserve.runtime._workload.assembly import DeclaredResource, DeclaredStep, assemble_method
from vgfserve.runtime._workload.descriptions import GraphConstant, ResourceDescription
from vgfserve.runtime._workload.executables import ExecutableKind, Module, ModuleImplementation
from vgfserve.runtime._workload.model import FORWARD, Constant, Model
from vgfserve.runtime._workload.resources import Access
from vgfserve.vgf import Format, PushConstantRange, rules


def import_shader(
    name: str,
    entry_point: str,
    code: ModuleImplementation | None,
    resources: Sequence[ResourceDescription],
    dispatch: Sequence[int],
    push_constant_ranges: Sequence[PushConstantRange],
) -> Model:
    module = _module(name, ExecutableKind.COMPUTE, entry_point, code)
    for each in push_constant_ranges:
        expect(each, PushConstantRange, "give each range as a vgfserve.vgf.PushConstantRange")
    dispatch = integers(dispatch, "the dispatch")
    if len(dispatch) != 3:
        raise InvalidWorkloadError(f"the dispatch must be three numbers, not {list(dispatch)}")
    x, y, z = dispatch
    with translating():
        rules.check_push_constant_ranges(push_constant_ranges, repr(name))
        return _model(module, resources, {}, (x, y, z), tuple(push_constant_ranges))


def import_graph(
    name: str,
    entry_point: str,
    code: ModuleImplementation | None,
    resources: Sequence[ResourceDescription],
    constants: Sequence[GraphConstant],
) -> Model:
    module = _module(name, ExecutableKind.GRAPH, entry_point, code)
    with translating():
        rules.check_distinct((each.id for each in constants), f"{name!r}: graph constant id")
        return _model(module, resources, {each.id: _constant(each) for each in constants}, (0, 0, 0), ())


def _module(name: str, kind: ExecutableKind, entry_point: str, code: ModuleImplementation | None) -> Module:
    expect(code, ModuleImplementation | None, "give a module's code as a ModuleImplementation")
    return Module(0, name, kind, entry_point or "main", code)


def _model(
    module: Module,
    resources: Sequence[ResourceDescription],
    constants: Mapping[int, Constant],
    dispatch: tuple[int, int, int],
    push_constant_ranges: tuple[PushConstantRange, ...],
) -> Model:
    if len({each.name for each in resources}) < len(resources):
        raise InvalidWorkloadError("each resource needs a name of its own")
    slots = [(each.set, each.binding) for each in resources]
    rules.check_distinct(slots, f"{module.name!r}: set and binding")
    public = [_declare(each) for each in resources]
    bindings = {slot: (each, each.access) for slot, each in zip(slots, public, strict=True)}
    method = assemble_method(
        FORWARD,
        public=public,
        arguments=[each for each in public if each.access is not Access.WRITE],
        results=[each for each in public if each.access is not Access.READ],
        steps=[DeclaredStep(module.name, module, bindings, constants, dispatch, push_constant_ranges)],
    )
    return Model((module,), tuple(constants.values()), method)


def _declare(resource: ResourceDescription) -> DeclaredResource:
    needs, owner = resource.requirements, f"resource {resource.name!r}"
    rules.check_shape(needs.shape, needs.strides, owner)
    rules.check_sampler(needs.sampler, owner)
    return DeclaredResource(resource.name, needs, resource.access, resource.alias_group)


def _constant(constant: GraphConstant) -> Constant:
    value = np.asarray(constant.value, constant.value.dtype.newbyteorder("="), order="C")
    element, owner = Format.from_dtype(value.dtype), f"constant {constant.id}"
    rules.check_shape(value.shape, (), owner)
    rules.check_sparsity(constant.sparsity_dimension, value.shape, owner)
    return Constant(element, value.shape, value.reshape(-1).view(np.uint8).data, constant.sparsity_dimension)
