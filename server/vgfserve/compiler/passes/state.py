"""Makes each read and write of state an operator, so that fusion can order them.

A state tensor passes through versions, which all lie in its slot: the STATE leaf, and then one WRITE_STATE or
a chain of SCATTER_STATEs. Every other operator sees a version through that version's one READ_STATE.
"""

from dataclasses import replace

from vgfserve.compiler import build
from vgfserve.compiler.arrangement import Arrangement
from vgfserve.compiler.ir import Graph, Node
from vgfserve.compiler.operators import Family, family
from vgfserve.compiler.passes.settings import Settings


def place_state(graph: Graph, _: Settings) -> Graph:
    if not graph.state:
        return graph
    values = {leaf: _unshaped(update) for leaf, update in zip(graph.state, graph.updates, strict=True)}
    chains = {leaf: chain for leaf, value in values.items() if (chain := _scatters(leaf, value)) is not None}
    scattered = {scatter: leaf for leaf, chain in chains.items() for scatter in chain}
    values = {leaf: value for leaf, value in values.items() if leaf not in chains}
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
            latest[leaf], node = _overwrite(latest[leaf], node, chains[leaf][old])
        elif leaf := computed.get(old):
            latest[leaf] = _write(leaf, node)
            node = _read(latest[leaf])
        result[old] = node

    for leaf, value in values.items():
        if latest[leaf] is leaf:
            latest[leaf] = _write(leaf, result[value])
    return replace(graph, outputs=tuple(result[x] for x in graph.outputs), updates=tuple(latest.values()))


def _unshaped(node: Node) -> Node:
    while node.operator == "RESHAPE":
        node = node.inputs[0]
    return node


def _scatters(leaf: Node, value: Node) -> dict[Node, Arrangement] | None:
    """The scatters from a state to its new value, and how each sees it. None if more than they change it."""
    steps = []
    while value.operator in ("SCATTER", "RESHAPE", "TRANSPOSE"):
        steps.append(value)
        value = value.inputs[0]
    if value is not leaf:
        return None
    scatters, arrangement = {}, Arrangement.original(leaf.size)
    for step in reversed(steps):
        if step.operator == "SCATTER":
            scatters[step] = arrangement
        elif step.operator == "TRANSPOSE":
            if (moved := arrangement.transposed(step.inputs[0].shape, step["perms"])) is None:
                return None
            arrangement = moved
    return scatters if arrangement == Arrangement.original(leaf.size) else None


def _overwrite(version: Node, scatter: Node, arrangement: Arrangement) -> tuple[Node, Node]:
    """The next version, and a view of it that stands for the scatter."""
    is_transposed = arrangement != Arrangement.original(version.size)
    shape, perms = arrangement.as_transpose() if is_transposed else (scatter.shape, (0, 1, 2))
    attributes = {"index": version["index"], "shape": shape, "perms": perms}
    inputs = (version, *scatter.inputs[1:])
    new = replace(scatter, operator="SCATTER_STATE", shape=shape, inputs=inputs, attributes=attributes)
    view = build.transpose(_read(new), *perms) if is_transposed else _read(new)
    return new, build.reshape(view, *scatter.shape)


def _read(version: Node) -> Node:
    return Node("READ_STATE", version.dtype, version.shape, (version,))


def _write(leaf: Node, value: Node) -> Node:
    return Node("WRITE_STATE", value.dtype, value.shape, (value,), leaf.attributes)
