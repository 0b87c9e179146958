"""Imports an ExecuTorch program: its methods with PyTorch's signatures, and the state that they share."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import count

import numpy as np

from vgfserve import pte, vgf
from vgfserve.compiler import Budget, UnsupportedGraphError, aten
from vgfserve.runtime._errors import WorkloadError, translating
from vgfserve.runtime._workload.assembly import DeclaredResource, DeclaredStep, assemble_method
from vgfserve.runtime._workload.contradictions import (
    contradictions,
    only_delegate_call,
    passes_straight_through,
)
from vgfserve.runtime._workload.descriptions import Requirements
from vgfserve.runtime._workload.executables import ExecutableKind, LoweredModule
from vgfserve.runtime._workload.model import (
    FORWARD,
    Definition,
    Interface,
    Method,
    Model,
    ProgramMethod,
    StateTensor,
)
from vgfserve.runtime._workload.resources import Access, Resource, ResourceKind, dense_strides
from vgfserve.runtime._workload.vgf_importer import import_delegate, import_vgf


def import_program(data: memoryview) -> Model:
    """`run` sees a program that is nothing but one VGF as that VGF, and any other as its `forward`."""
    try:
        file = vgf.read_vgf(data)
    except vgf.VgfFormatError:
        with translating():
            interface = _interface(pte.read_pte(data))
        return Model((), (), interface.methods.get(FORWARD), lambda: interface)
    model = import_vgf(file)
    assert model.default
    return replace(model, read_interface=partial(_interface_around_vgf, data, file, model.default))


def _interface_around_vgf(data: memoryview, file: vgf.VgfFile, default: Definition) -> Interface:
    """It never fails, since `run` works whatever is wrong with the program around the VGF."""
    clauses = []
    try:
        with translating():
            tables = pte.read_pte(data)
            clauses = contradictions(tables)
            interface = _interface(tables)
            if default.dynamic:
                interface = _with_dynamic_shapes(interface, tables, file, default)
    except WorkloadError as error:
        interface = Interface({}, unreadable=str(error))
    return interface._replace(contradiction=f"`run` {'; it '.join(clauses)}") if clauses else interface


def _with_dynamic_shapes(
    interface: Interface, tables: pte.Program, file: vgf.VgfFile, default: Definition
) -> Interface:
    """Lowering needs static shapes. But `run` has the program's order, which may be all that `call` needs."""
    method, call = only_delegate_call(tables)
    if passes_straight_through(method, call):
        return interface._replace(methods={**interface.methods, method.name: _numbered(file, default)})
    reason = (
        "it has dynamic shapes, and also quantises, repeats, drops or transposes an argument or a result; "
        "export without `dynamic_shapes`, a method for each shape"
    )
    return interface._replace(methods={}, unreadable=reason)


def _numbered(file: vgf.VgfFile, default: Definition) -> Definition:
    """A method's names count its arguments and results, which the VGF's own may do in another order."""
    inputs, outputs = (
        tuple(replace(each, name=f"{side}_{at}") for at, each in enumerate(endpoints))
        for side, endpoints in [("input", file.inputs), ("output", file.outputs)]
    )
    has_placeholders = any(each.is_placeholder for each in file.modules)  # they are bound to `default`
    if has_placeholders or (inputs, outputs) == (file.inputs, file.outputs):
        return default
    return import_vgf(replace(file, inputs=inputs, outputs=outputs)).default or default


def _interface(tables: pte.Program) -> Interface:
    program = aten.import_program(tables)
    methods = {name: _method(method) for name, method in program.methods.items()}
    state = tuple(StateTensor(each.name, each.dtype, each.shape, each.initial) for each in program.state)
    return Interface(methods, state, program.metadata, program.warnings)


def _method(method: aten.ProgramMethod) -> ProgramMethod:
    indices = count()
    arguments, results = (
        tuple(_public(next(indices), f"{side}_{at}", access, each) for at, each in enumerate(types))
        for side, access, types in [
            ("input", Access.READ, method.arguments),
            ("output", Access.WRITE, method.results),
        ]
    )
    cuts = method.cutting_delegates()
    shaders = tuple(
        each.name for file in cuts for each in file.segments if each.kind is vgf.ModuleKind.COMPUTE
    )
    lower = partial(_lower, method, (*arguments, *results))
    return ProgramMethod(method.name, arguments, results, not cuts, shaders, lower)


def _public(index: int, name: str, access: Access, tensor: aten.TensorType) -> Resource:
    element = vgf.Format.from_dtype(tensor.dtype)
    return Resource(
        index=index,
        name=name,
        kind=ResourceKind.TENSOR,
        access=access,
        dtype=element.dtype,
        shape=tensor.shape,
        strides=(),
        format=element.value,
        format_name=element.name,
        descriptor_type=vgf.DescriptorType.TENSOR_ARM,
        alias_group=None,
        sampler=None,
        quantization=None,
        _in_graph=True,
        _aliases_image=False,
    )


def _lower(method: aten.ProgramMethod, public: Sequence[Resource], budget: Budget) -> Method:
    with translating():
        lowered = method.lower(budget)
    with translating(f"method {method.name!r}"):
        return _assemble(method, lowered, public)


def _assemble(method: aten.ProgramMethod, lowered: aten.LoweredMethod, public: Sequence[Resource]) -> Method:
    groups = _AliasGroups(lowered)
    tensors = [
        _declare(number, tensor, public[number] if number < len(public) else None, groups.of_tensor(number))
        for number, tensor in enumerate(lowered.tensors)
    ]
    steps: list[DeclaredStep] = []
    checks = {}
    for position, step in enumerate(lowered.steps):
        if isinstance(step, aten.DelegateStep):
            steps += _delegate_steps(step.file, groups.of_rows(position))
            continue
        name = method.name if len(lowered.steps) == 1 else f"{method.name}, part {position}"
        bound = [(tensors[each], Access.READ) for each in step.reads]
        bound += [(tensors[each], Access.WRITE) for each in step.writes]
        if step.checks:
            flags = DeclaredResource(
                f"the checks of {name}", Requirements.buffer(np.int32, [1]), Access.WRITE
            )
            checks[flags] = step.checks
            bound.append((flags, Access.WRITE))
        module = LoweredModule(position, name, ExecutableKind.GRAPH, "main", None, step.module)
        slots = [(port.set, port.binding) for port in (*step.module.inputs, *step.module.outputs)]
        steps.append(DeclaredStep(name, module, dict(zip(slots, bound, strict=True)), {}, (0, 0, 0), ()))
    return assemble_method(
        method.name,
        public=tensors[: len(public)],
        arguments=tensors[: len(method.arguments)],
        results=tensors[len(method.arguments) : len(public)],
        steps=steps,
        checks=checks,
    )


def _declare(
    number: int, tensor: aten.TensorType, public: Resource | None, alias_group: int | None
) -> DeclaredResource:
    if public:
        needs = Requirements.tensor(tensor.dtype, tensor.shape)
        return DeclaredResource(public.name, needs, public.access, alias_group, described=public)
    needs = Requirements.buffer(tensor.dtype, tensor.shape)
    return DeclaredResource(f"tensor {number}", needs, Access.READ_WRITE, alias_group)


def _delegate_steps(file: vgf.VgfFile, groups: Mapping[int, int]) -> list[DeclaredStep]:
    for endpoint in (*file.inputs, *file.outputs):
        row = file.resources[endpoint.resource]
        if row.strides not in ((), dense_strides(row.shape, row.format.dtype.itemsize)):
            raise UnsupportedGraphError(
                f"a delegate's {endpoint.name!r} has the strides {list(row.strides)}; export it dense"
            )
    steps = import_delegate(file, groups)
    for step in steps:
        if step.module.is_placeholder or step.push_constant_ranges:
            need = "has no code" if step.module.is_placeholder else "takes push constants"
            raise UnsupportedGraphError(
                f"{step.name!r} {need}, which a method cannot be given; "
                "export the shader with its code and without push constants"
            )
    return steps


class _AliasGroups:
    """A delegate's input or output is an alias of the method's tensor, which may have another shape.

    That joins the tensor to whatever the row aliases within the delegate.
    """

    def __init__(self, lowered: aten.LoweredMethod) -> None:
        self._parents: dict[object, object] = {}
        self._rows: dict[int, set[int]] = {}
        for position, step in enumerate(lowered.steps):
            if isinstance(step, aten.DelegateStep):
                links = list(_links(step))
                self._rows[position] = {row for row, _ in links}
                for row, other in links:
                    first = self._root((position, row))
                    self._parents[first] = self._root(other if isinstance(other, int) else (position, other))
        roots = dict.fromkeys(map(self._root, list(self._parents)))
        self._numbers = {root: number for number, root in enumerate(roots)}

    def of_tensor(self, number: int) -> int | None:
        return self._numbers[self._root(number)] if number in self._parents else None

    def of_rows(self, position: int) -> dict[int, int]:
        """For the delegate at this position among the steps, by row of its resource table."""
        return {row: self._numbers[self._root((position, row))] for row in self._rows[position]}

    def _root(self, member: object) -> object:
        while (parent := self._parents.setdefault(member, member)) != member:
            member = parent
        return member


def _links(step: aten.DelegateStep) -> Iterator[tuple[int, int | str]]:
    """Rows of the resource table, each with a tensor's number or the name of one of the file's own groups."""
    file = step.file
    for endpoint, tensor in zip((*file.inputs, *file.outputs), (*step.reads, *step.writes), strict=True):
        yield endpoint.resource, tensor
    for index, row in enumerate(file.resources):
        if row.alias_group is not None:
            yield index, f"group {row.alias_group}"
