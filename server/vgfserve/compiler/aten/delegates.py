"""A program's VGF delegates: which arguments they take, and their graphs as parts of a larger one."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from vgfserve import pte, vgf
from vgfserve.compiler.aten.matching import Certainty, match_operands
from vgfserve.compiler.aten.tensor import Tensor
from vgfserve.compiler.aten.write_backs import write_backs
from vgfserve.compiler.contents import Facts
from vgfserve.compiler.errors import InvalidGraphError
from vgfserve.compiler.ir import Node
from vgfserve.compiler.module import GraphModule, Port
from vgfserve.compiler.operators.inference import infer_shapes
from vgfserve.compiler.options import Budget
from vgfserve.compiler.tosa.reader import read_graph

BACKEND = "VgfBackend"


class DelegateUse(NamedTuple):
    """One call of a delegate. `reads` and `writes` are values, parallel to the file's inputs and outputs."""

    file: vgf.VgfFile
    reads: tuple[int, ...]
    writes: tuple[int, ...]
    certainty: Certainty  # of `reads`


class Delegates:
    """Reads each delegate's tables once, and matches each call's operands once."""

    def __init__(self) -> None:
        self._files: dict[int, vgf.VgfFile] = {}
        self._uses: dict[int, dict[int, DelegateUse]] = {}  # by method, then by call

    def use(self, method: pte.Method, call: pte.DelegateCall) -> DelegateUse:
        return self._uses_by_call(method)[id(call)]

    def uses(self, method: pte.Method) -> list[DelegateUse]:
        return list(self._uses_by_call(method).values())

    def _uses_by_call(self, method: pte.Method) -> dict[int, DelegateUse]:
        if id(method) not in self._uses:
            sources = {each.arguments[0]: each.arguments[1] for each in write_backs(method)}
            self._uses[id(method)] = {
                id(call): self._match(method, call, sources)
                for call in method.instructions
                if isinstance(call, pte.DelegateCall) and call.delegate.backend == BACKEND
            }
        return self._uses[id(method)]

    def _match(self, method: pte.Method, call: pte.DelegateCall, sources: Mapping[int, int]) -> DelegateUse:
        """`sources` are those of the method's write-backs, by destination."""
        file = self._file(call.delegate)
        count = len(call.arguments) - len(file.outputs)
        if count < len(file.inputs):
            raise InvalidGraphError(
                f"it passes {len(call.arguments)} tensors to a delegate with "
                f"{len(file.inputs)} inputs and {len(file.outputs)} outputs"
            )
        operands, writes = call.arguments[:count], call.arguments[count:]
        outputs = set(writes)
        replaced_here = {index for index in operands if sources.get(index) in outputs}
        reads, certainty = match_operands(method, operands, file, replaced_here, sources)
        return DelegateUse(file, reads, writes, certainty)

    def _file(self, delegate: pte.Delegate) -> vgf.VgfFile:
        if id(delegate) not in self._files:
            if pte.is_pte(delegate.data):
                raise InvalidGraphError("a delegate holds another program, not a VGF")
            try:
                self._files[id(delegate)] = vgf.read_vgf(delegate.data)
            except vgf.VgfFormatError as error:
                raise InvalidGraphError(f"a delegate cannot be read: {error}") from error
        return self._files[id(delegate)]


def can_splice(file: vgf.VgfFile) -> bool:
    """Whether it is only graphs over dense tensors. Anything else needs memory of its own between steps."""
    bound = [
        file.resources[slot.resource]
        for segment in file.segments
        for group in segment.descriptor_sets
        for slot in group.bindings
    ]
    aliases = {
        (each.alias_group, each.format, math.prod(each.shape))
        for each in file.resources
        if each.alias_group is not None
    }
    return (
        all(module.kind is vgf.ModuleKind.GRAPH and not module.is_placeholder for module in file.modules)
        and all(each.descriptor_type is vgf.DescriptorType.TENSOR_ARM and not each.strides for each in bound)
        and not any(each.category is vgf.Category.CONSTANT for each in bound)
        and len(aliases) == len({group for group, *_ in aliases})
    )


class Splicer:
    """Applies delegates to nodes. Their constants' digests go into the `facts` of the whole method."""

    def __init__(self, facts: Facts, budget: Budget) -> None:
        self._facts = facts
        self._budget = budget
        self._modules: dict[int, GraphModule] = {}

    def apply(self, file: vgf.VgfFile, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Inputs and outputs have their dimensions in memory order."""

        def storage(resource: int) -> tuple[str, int]:
            group = file.resources[resource].alias_group
            return ("resource", resource) if group is None else ("group", group)

        held = {storage(endpoint.resource): x for endpoint, x in zip(file.inputs, inputs, strict=True)}

        def read(resource: int) -> Tensor:
            if storage(resource) not in held:
                raise InvalidGraphError(f"a delegate reads resource {resource} before anything writes it")
            return held[storage(resource)]

        for segment in file.segments:
            module = self._module(file, segment)
            operands = [_fit(read(_resource_at(segment, port)), port) for port in module.inputs]
            graph = infer_shapes(module.graph, [x.shape for x in operands])
            typed = (x.to(leaf.dtype).node for x, leaf in zip(operands, graph.inputs, strict=True))
            given: dict[Node, Node] = dict(zip(graph.inputs, typed, strict=True))
            for port, output in zip(module.outputs, graph.rewrite(given.get).outputs, strict=True):
                held[storage(_resource_at(segment, port))] = Tensor.of(output.inputs[0])
        return [read(endpoint.resource) for endpoint in file.outputs]

    def _module(self, file: vgf.VgfFile, segment: vgf.Segment) -> GraphModule:
        if id(segment) not in self._modules:
            code = file.modules[segment.module]
            shapes = {
                each.graph_id: file.resources[file.constants[each.constant].resource].shape
                for each in segment.constants
            }
            self._modules[id(segment)] = read_graph(
                code.code,
                code.entry_point or "main",
                file.graph_constants(segment),
                self._budget,
                shapes,
                facts=self._facts,
                prefix=f"graph {len(self._modules)} ",
            )
        return self._modules[id(segment)]


def _resource_at(segment: vgf.Segment, port: Port) -> int:
    for group in segment.descriptor_sets:
        for slot in group.bindings:
            if (group.index, slot.binding) == (port.set, port.binding):
                return slot.resource
    raise InvalidGraphError(f"a delegate has no resource at set {port.set}, binding {port.binding}")


def _fit(x: Tensor, port: Port) -> Tensor:
    """A graph's integers have no sign."""
    mine, theirs = x.dtype.numpy, port.dtype
    if mine != theirs and not (
        x.dtype.is_integer and theirs.kind == "i" and mine.itemsize == theirs.itemsize
    ):
        raise InvalidGraphError(f"it passes {x} to a delegate that takes {theirs}")
    return x.with_rank(len(port.shape)) if -1 in port.shape else x.reshape(*port.shape)
