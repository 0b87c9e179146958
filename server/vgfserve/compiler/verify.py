"""Checks that a graph is valid IR, so that a faulty importer or pass is caught where it went wrong."""

from dataclasses import replace

from vgfserve.compiler.buffers import is_in_slot
from vgfserve.compiler.errors import InvalidGraphError, VerificationError
from vgfserve.compiler.ir import Graph, Node
from vgfserve.compiler.operators import OPERATORS, Family, family
from vgfserve.compiler.operators.inference import signature
from vgfserve.compiler.operators.unknown import require


def verify(graph: Graph, step: str, before: Graph | None = None) -> None:
    """`step` made the graph, from `before` if it is a pass. Every shape must be known."""
    for node in graph.nodes():
        try:
            _check_form(node, graph)
            if graph.batch is not None:
                _check_ready_for_kernels(node, graph)
            single = node if graph.batch is None else _for_one_request(node)
            shape = OPERATORS[node.operator].shape(single)
            require(shape == single.shape, f"its operands and attributes give the shape {list(shape)}")
        except InvalidGraphError as error:
            operands = ", ".join(map(_describe, node.inputs))
            raise VerificationError(f"after {step}: {_describe(node)} of ({operands}): {error}") from None
    _check_state(graph, step)
    if before is not None and _interface(graph) != _interface(before):
        raise VerificationError(
            f"after {step}: the inputs and outputs are {_interface(graph)}, but were {_interface(before)}"
        )


def _describe(node: Node) -> str:
    source = f" from {node.origin}" if node.origin not in (None, node.operator) else ""
    return f"{node.operator} {node.dtype}{list(node.shape)}{source}"


def _interface(graph: Graph) -> list[list[str]]:
    first = int(graph.batch is not None)
    ports = graph.inputs + graph.state, graph.outputs
    return [[f"{x.dtype}{list(x.shape[first:])}" for x in nodes] for nodes in ports]


def _check_state(graph: Graph, step: str) -> None:
    if len({leaf["index"] for leaf in graph.state}) != len(graph.state):
        raise VerificationError(f"after {step}: two of the graph's state tensors have the same index")
    if len(graph.updates) != len(graph.state):
        raise VerificationError(f"after {step}: {len(graph.state)} states have {len(graph.updates)} updates")
    for leaf, update in zip(graph.state, graph.updates, strict=True):
        if is_in_slot(update) and update.inputs:
            fits = (update["index"], update.size) == (leaf["index"], leaf.size)
        else:
            fits = update is leaf or (graph.batch is None and update.shape == leaf.shape)
        if not fits or update.dtype is not leaf.dtype:
            raise VerificationError(f"after {step}: {_describe(update)} cannot update {_describe(leaf)}")


def _check_form(node: Node, graph: Graph) -> None:
    require(node.operator in OPERATORS, "the table has no such operator")
    operator = OPERATORS[node.operator]
    require(
        signature(node) in operator.types or signature(node) in operator.lowered_types,
        "the table does not list these element types",
    )
    require(node.shape and min(node.shape) >= 1, "a tensor has at least one axis, and no size below 1")
    require(node.is_constant == (node.operator == "CONSTANT"), "constants, and only they, have contents")
    require(node.operator != "INPUT" or node in graph.inputs, "it is not among the graph's inputs")
    require(node.operator != "STATE" or node in graph.state, "it is not among the graph's state")
    if node.strides is not None:
        require(node in graph.inputs + graph.outputs, "only inputs and outputs have strides")
        require(len(node.strides) == len(node.shape), f"its strides are {list(node.strides)}")
    require(
        node.attributes.keys() == operator.node_attributes.keys(),
        f"its attributes are {sorted(node.attributes)}, not {sorted(operator.node_attributes)}",
    )
    for name, attribute in operator.node_attributes.items():
        require(attribute.kind.admits(node[name]), f"'{name}' is {node[name]!r}, not {attribute.kind.value}")
        require(attribute.choices is None or node[name] in attribute.choices, f"'{name}' is {node[name]!r}")


def _check_ready_for_kernels(node: Node, graph: Graph) -> None:
    require(family(node) is not Family.COMPOSITE, "no pass has lowered it, and it has no kernel")
    if node.operator == "CONTRACT":
        require(node["layout"] != "plain", "its weights are not laid out")
    if (first := OPERATORS[node.operator].parameters) is not None:
        ranks = {len(operand.shape) for operand in node.inputs[first:]}
        require(ranks <= {len(node.shape)}, "its parameters do not have the rank of its data")
    if node in graph.outputs:
        require(node.inputs and graph.outputs.count(node) == 1, "an output needs a node of its own")
    sees_a_version = node.operator in ("READ_STATE", "SCATTER_STATE")
    require(
        [position for position, x in enumerate(node.inputs) if is_in_slot(x)] == [0] * sees_a_version,
        "a version of a state must be seen through READ_STATE",
    )
    is_port = node in graph.inputs or node in graph.outputs or is_in_slot(node)
    requests = graph.batch if is_port else max((operand.shape[0] for operand in node.inputs), default=1)
    require(node.shape[0] == requests, f"its request axis should have the size {requests}")


def _for_one_request(node: Node) -> Node:
    """The node without the request axis, which is how the table's rules know it."""
    attributes = OPERATORS[node.operator].node_attributes
    return replace(
        node,
        shape=node.shape[1:],
        inputs=tuple(replace(operand, shape=operand.shape[1:]) for operand in node.inputs),
        attributes={name: attribute.batching.remove(node[name]) for name, attribute in attributes.items()},
    )
