"""From a method's nodes to what the runtime runs: one graph, unless a delegate with a shader cuts it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

from vgfserve import vgf
from vgfserve.compiler.aten.doubles import without_float64
from vgfserve.compiler.aten.registry import Check
from vgfserve.compiler.aten.tensor import Tensor, full, where
from vgfserve.compiler.aten.tracing import Trace
from vgfserve.compiler.aten.types import TensorType
from vgfserve.compiler.element_types import INT32
from vgfserve.compiler.ir import Graph, Node, in_dependency_order
from vgfserve.compiler.module import GraphModule, Port
from vgfserve.compiler.passes.simplify import merge_equal_nodes


@dataclass(frozen=True)
class GraphStep:
    """`reads` and `writes` number the method's tensors, parallel to the module's inputs and outputs.

    With `checks`, the module has one more output, an int32: 0, or n if the request failed `checks[n - 1]`.
    """

    module: GraphModule
    reads: tuple[int, ...]
    writes: tuple[int, ...]
    checks: tuple[str, ...]


@dataclass(frozen=True)
class DelegateStep:
    """A VGF that runs as it is. Its inputs and outputs hold the tensors' bytes, perhaps in other shapes."""

    file: vgf.VgfFile
    reads: tuple[int, ...]
    writes: tuple[int, ...]


@dataclass(frozen=True)
class LoweredMethod:
    tensors: tuple[TensorType, ...]  # the arguments, the results, and then those between steps
    steps: tuple[GraphStep | DelegateStep, ...]


def make_steps(
    trace: Trace, signature: Sequence[TensorType], sources: Sequence[bytes | memoryview]
) -> LoweredMethod:
    """`signature` has the arguments and then the results. `sources` determine the trace."""
    tensors = list(signature)
    homes = {node: number for number, node in enumerate(trace.arguments)}

    def add_tensor(node: Node) -> int:
        tensors.append(TensorType(node.dtype.numpy, node.shape))
        return len(tensors) - 1

    messages, failure = _first_failure(trace.checks)
    # What each graph must write, by tensor. The last one follows the last cut.
    written = [{add_tensor(node): node for node in cut.inputs} for cut in trace.cuts]
    written.append(dict(enumerate(trace.results, len(trace.arguments))))
    delegates = []
    for cut, given in zip(trace.cuts, written, strict=False):
        homes |= {node: add_tensor(node) for node in cut.outputs}
        delegates.append(DelegateStep(cut.file, tuple(given), tuple(homes[node] for node in cut.outputs)))

    # A node belongs to the first graph that needs it, which stores it for any later one.
    owners: dict[Node, int] = {}
    reached = []
    for number, writes in enumerate(written):
        roots = [*writes.values(), *([*failure, *trace.updates.values()] if writes is written[-1] else [])]
        nodes = in_dependency_order(roots, lambda node: node not in owners)
        reached.append(nodes)
        for node in nodes:
            if node.inputs and owners.setdefault(node, number) < number and node not in homes:
                homes[node] = add_tensor(node)
                written[owners[node]][homes[node]] = node

    steps: list[GraphStep | DelegateStep] = []
    for number, (writes, nodes) in enumerate(zip(written, reached, strict=True)):
        is_last = writes is written[-1]
        loaded = [node for node in nodes if node in homes and owners.get(node) != number]
        updates = trace.updates if is_last else {node: node for node in nodes if node.operator == "STATE"}
        graph = _part(nodes, loaded, [*writes.values(), *(failure if is_last else [])], updates)
        reads = tuple(homes[node] for node in loaded)
        types = [tensors[each] for each in (*reads, *writes)] + [TensorType(INT32.numpy, (1,))]
        ports = [Port(0, binding, each.dtype, each.shape or (1,)) for binding, each in enumerate(types)]
        inputs, outputs = ports[: len(reads)], ports[len(reads) :][: len(graph.outputs)]
        module = GraphModule(tuple(inputs), tuple(outputs), graph, (*sources, b"%d" % number), trace.facts)
        module.check([port.shape for port in inputs])
        if graph.outputs or graph.updates != graph.state:
            steps.append(GraphStep(module, reads, tuple(writes), messages if is_last else ()))
        steps += delegates[number : number + 1]
    return LoweredMethod(tuple(tensors), tuple(steps))


def _part(
    nodes: Sequence[Node], loaded: Sequence[Node], outputs: Sequence[Node], updates: dict[Node, Node]
) -> Graph:
    """The graph of `nodes`, which are in dependency order, with inputs in place of the `loaded` ones."""
    copies = {node: Node("INPUT", node.dtype, node.shape) if node.inputs else node for node in loaded}
    for node in (*updates, *nodes):
        if node not in copies:
            inputs = tuple(copies[operand] for operand in node.inputs)
            copies[node] = node if inputs == node.inputs else replace(node, inputs=inputs)
    given, results, state, new_state = (
        tuple(copies[node] for node in side) for side in (loaded, outputs, updates, updates.values())
    )
    return without_float64(Graph(given, results, state=state, updates=new_state))


def _first_failure(checks: Sequence[Check]) -> tuple[tuple[str, ...], list[Node]]:
    """The distinct messages, and if there are any, a node that numbers the first one that applies."""
    # Every layer of a language model checks the same position.
    conditions = merge_equal_nodes(Graph((), tuple(check.is_bad.node for check in checks))).outputs
    by_message: dict[str, dict[Node, Node]] = {}
    for check, condition in zip(checks, conditions, strict=True):
        by_message.setdefault(check.message, {}).setdefault(condition, check.is_bad.node)
    failure = full((1,), 0, INT32)
    for number, nodes in reversed(list(enumerate(by_message.values(), 1))):
        anywhere = (_any(Tensor.of(node).reshape(-1)) for node in nodes.values())
        failure = where(reduce(Tensor.__or__, anywhere), number, failure)
    return tuple(by_message), [failure.node] * bool(checks)


def _any(flags: Tensor) -> Tensor:
    return flags if flags.size == 1 else flags.reduce("REDUCE_ANY", 0)
