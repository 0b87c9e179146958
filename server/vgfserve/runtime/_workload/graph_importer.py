"""Imports a graph of the compiler's own nodes, as a model with one method of one step."""

from collections.abc import Sequence

from vgfserve.compiler import GraphModule, Port
from vgfserve.compiler.ir import Graph
from vgfserve.runtime._workload.assembly import DeclaredResource, DeclaredStep, assemble_method
from vgfserve.runtime._workload.descriptions import Requirements
from vgfserve.runtime._workload.executables import ExecutableKind, LoweredModule
from vgfserve.runtime._workload.model import FORWARD, Interface, Model, StateTensor
from vgfserve.runtime._workload.resources import Access


def import_nodes(name: str, graph: Graph, state: Sequence[StateTensor]) -> Model:
    count = len(graph.inputs)
    ports = [Port(0, at, x.dtype.numpy, x.shape) for at, x in enumerate(graph.inputs + graph.outputs)]
    sides = [("input", Access.READ, ports[:count]), ("output", Access.WRITE, ports[count:])]
    public = [
        DeclaredResource(f"{side}_{at}", Requirements.buffer(port.dtype, port.shape), access)
        for side, access, members in sides
        for at, port in enumerate(members)
    ]
    lowered = GraphModule(tuple(ports[:count]), tuple(ports[count:]), graph, (name.encode(),), {})
    module = LoweredModule(0, name, ExecutableKind.GRAPH, "main", None, lowered)
    bindings = {(0, at): (each, each.access) for at, each in enumerate(public)}
    step = DeclaredStep(name, module, bindings, {}, (0, 0, 0), ())
    method = assemble_method(
        FORWARD, public=public, arguments=public[:count], results=public[count:], steps=[step]
    )
    return Model((), (), method, lambda: Interface({FORWARD: method}, tuple(state)))
