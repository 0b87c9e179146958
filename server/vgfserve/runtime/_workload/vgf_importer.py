"""Imports a VGF's tables, as a model with one method and no state."""

from collections.abc import Mapping
from dataclasses import replace

from vgfserve import vgf
from vgfserve.runtime._workload.assembly import DeclaredResource, DeclaredStep, assemble_method
from vgfserve.runtime._workload.descriptions import Requirements
from vgfserve.runtime._workload.executables import ExecutableKind, Module, ModuleImplementation
from vgfserve.runtime._workload.model import FORWARD, Constant, Model
from vgfserve.runtime._workload.resources import Access


def import_vgf(file: vgf.VgfFile) -> Model:
    return _Importer(file).model()


def import_delegate(file: vgf.VgfFile, alias_groups: Mapping[int, int]) -> list[DeclaredStep]:
    """Its steps, for a larger method. `alias_groups`, by row of the resource table, replace the file's."""
    rows = tuple(replace(row, alias_group=alias_groups.get(at)) for at, row in enumerate(file.resources))
    return _Importer(replace(file, resources=rows)).steps()


class _Importer:
    def __init__(self, file: vgf.VgfFile) -> None:
        self._file = file
        self._modules = tuple(_module(index, module) for index, module in enumerate(file.modules))
        self._constants = tuple(_constant(each, file.resources[each.resource]) for each in file.constants)
        # These two are by row of the resource table.
        self._contents = dict(zip((each.resource for each in file.constants), self._constants, strict=True))
        self._declared: dict[int, DeclaredResource] = {}

    def model(self) -> Model:
        # An input and an output with one name and row are one resource, which is read and written.
        inputs = {(endpoint.name, endpoint.resource): endpoint for endpoint in self._file.inputs}
        outputs = {(endpoint.name, endpoint.resource): endpoint for endpoint in self._file.outputs}
        public = {
            key: self._endpoint(endpoint, _access(key in inputs, key in outputs))
            for key, endpoint in (inputs | outputs).items()
        }
        method = assemble_method(
            FORWARD,
            public=list(public.values()),
            arguments=[public[key] for key in inputs],
            results=[public[key] for key in outputs],
            steps=self.steps(),
        )
        return Model(self._modules, self._constants, method)

    def steps(self) -> list[DeclaredStep]:
        return [self._step(segment) for segment in self._file.segments]

    def _endpoint(self, endpoint: vgf.Endpoint, access: Access) -> DeclaredResource:
        """Several endpoints may name one row. Steps bind the first."""
        declared = replace(
            self._row(endpoint.resource),
            name=endpoint.name,
            access=access,
            quantization=endpoint.quantization,
            same_as=self._declared.get(endpoint.resource),
        )
        self._declared.setdefault(endpoint.resource, declared)
        return declared

    def _step(self, segment: vgf.Segment) -> DeclaredStep:
        read = {slot.resource for slot in segment.inputs}
        written = {slot.resource for slot in segment.outputs}
        bindings = {}
        for group in segment.descriptor_sets:
            for slot in group.bindings:
                row = slot.resource
                if row not in self._declared:
                    self._declared[row] = self._row(row)
                declared, listed = self._declared[row], row in read or row in written
                access = _access(row in read, row in written) if listed else declared.access
                bindings[group.index, slot.binding] = declared, access
        return DeclaredStep(
            name=segment.name,
            module=self._modules[segment.module],
            bindings=bindings,
            constants={each.graph_id: self._constants[each.constant] for each in segment.constants},
            dispatch=segment.dispatch,
            push_constant_ranges=segment.push_constant_ranges,
        )

    def _row(self, index: int) -> DeclaredResource:
        row = self._file.resources[index]
        # Only a constant may lack a descriptor type.
        kind = vgf.DescriptorType.STORAGE_BUFFER if row.descriptor_type is None else row.descriptor_type
        return DeclaredResource(
            name=f"resource {index}",
            requirements=Requirements(kind, row.format, row.shape, row.strides, row.sampler),
            access=Access.READ if row.category is vgf.Category.CONSTANT else Access.READ_WRITE,
            alias_group=row.alias_group,
            contents=self._contents.get(index),
        )


def _module(index: int, module: vgf.Module) -> Module:
    code = None if module.language is None else ModuleImplementation(module.language, module.code)
    kind = ExecutableKind.GRAPH if module.kind is vgf.ModuleKind.GRAPH else ExecutableKind.COMPUTE
    return Module(index, module.name, kind, module.entry_point or "main", code)


def _constant(constant: vgf.Constant, row: vgf.Resource) -> Constant:
    return Constant(row.format, row.shape, constant.data, constant.sparsity_dimension)


def _access(read: bool, written: bool) -> Access:
    return Access.READ_WRITE if read and written else Access.READ if read else Access.WRITE
