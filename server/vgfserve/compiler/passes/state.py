"""Makes each read and write of state an operator, so that fusion can order them.

A state tensor passes through versions, which all lie in its slot: the STATE leaf, and then one WRITE_STATE or
a chain of SCATTER_STATEs. Every other operator sees a version through that version's one READ_STATE.
"""

from dataclasses import replace

from vgfserve.compiler.ir import Graph, Node
from vgfserve.compiler.operators import Family, family
from vgfserve.compiler.passes.settings import Settings


def place_state(graph: Graph, _: Settings) -> Graph:
    if not graph.state:
        return graph
    values = {leaf: _unshaped(update) for leaf, update in zip(graph.state, graph.updates, strict=True)}
    scattered = {scatter: leaf for leaf, value in values.items() for scatter in _scatters_of(leaf, value)}
    # These are computed straight into the slot, where their other readers then find them.
    computed = {
        value: leaf for leaf, value in values.items() if family(value) not in (Family.LEAF, Family.VIEW)
    }

    latest = {leaf: leaf for leaf in graph.state}
    result: dict[Node, Node] = {}
    for old in graph.nodes():
        node = replace(old, inputs=tuple(result[x] for x in old.inputs)) if old.inputs else old
        if old in latest:
            node = _read(old)
        elif leaf := scattered.get(old):
            inputs, attributes = (latest[leaf], *node.inputs[1:]), {"shape": node.shape, **leaf.attributes}
            latest[leaf] = replace(node, operator="SCATTER_STATE", inputs=inputs, attributes=attributes)
            node = _read(latest[leaf])
        elif leaf := computed.get(old):
            latest[leaf] = _write(leaf, node)
            node = _read(latest[leaf])
        result[old] = node

    for leaf, value in values.items():
        if latest[leaf] is leaf and value is not leaf:
            latest[leaf] = _write(leaf, result[value])
    return replace(graph, outputs=tuple(result[x] for x in graph.outputs), updates=tuple(latest.values()))


def _unshaped(node: Node) -> Node:
    while node.operator == "RESHAPE":
        node = node.inputs[0]
    return node


def _scatters_of(leaf: Node, value: Node) -> list[Node]:
    """The scatters that lead from the state to its new value, if nothing else does."""
    scatters = []
    while value.operator == "SCATTER":
        scatters.append(value)
        value = _unshaped(value.inputs[0])
    return scatters if value is leaf else []


def _read(version: Node) -> Node:
    return Node("READ_STATE", version.dtype, version.shape, (version,))


def _write(leaf: Node, value: Node) -> Node:
    return Node("WRITE_STATE", value.dtype, value.shape, (value,), leaf.attributes)
