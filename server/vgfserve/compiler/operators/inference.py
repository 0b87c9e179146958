"""Checks a graph's operators against the table, and works out their shapes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from vgfserve.compiler.errors import InvalidGraphError
from vgfserve.compiler.ir import Graph, Node, Shape, check_shape
from vgfserve.compiler.operators import OPERATORS, Trait, has_trait
from vgfserve.compiler.operators.unknown import UndecidedError, Unknown, is_known, require


def infer_shapes(graph: Graph, input_shapes: Sequence[Sequence[int]]) -> Graph:
    """The graph with every shape known, once each operator has been checked."""
    return _infer(graph, input_shapes)


def check_graph(graph: Graph, input_shapes: Sequence[Sequence[int]]) -> None:
    """Makes every check that does not depend on the sizes that are -1."""
    _infer(graph, [_with_unknowns(shape) for shape in input_shapes])


def signature(node: Node) -> tuple[Any, ...]:
    """The node's element types, as the table lists them."""
    operands = [operand.dtype for operand in node.inputs]
    return (*(dict.fromkeys(operands) if has_trait(node, Trait.VARIADIC) else operands), node.dtype)


def _with_unknowns(shape: Sequence[int]) -> tuple[Any, ...]:
    return tuple(Unknown() if size == -1 else size for size in shape)


def _infer(graph: Graph, input_shapes: Sequence[Sequence[int]]) -> Graph:
    if len(input_shapes) != len(graph.inputs):
        raise InvalidGraphError(f"the graph has {len(graph.inputs)} inputs, not {len(input_shapes)}")
    given = {node: tuple(shape) or (1,) for node, shape in zip(graph.inputs, input_shapes, strict=True)}

    def infer(node: Node) -> Node:
        if node.is_constant:
            return node
        try:
            shape = _as_declared(node, given[node] if node in given else _apply_rules(node))
        except InvalidGraphError as error:
            operands = ", ".join(f"{operand.dtype}{list(operand.shape)}" for operand in node.inputs[:6])
            raise InvalidGraphError(f"{node.origin or 'input'}({operands}): {error}") from None
        node = replace(node, shape=shape)
        check_shape(tuple(filter(is_known, shape)), repr(node))
        return node

    return graph.rewrite(infer)


def with_its_shape(node: Node) -> Node:
    """A new node of the compiler's own, given the shape that its rule says."""
    return replace(node, shape=OPERATORS[node.operator].shape(node))


def _apply_rules(node: Node) -> Shape:
    operator = OPERATORS[node.operator]
    is_from_tosa = node.origin == node.operator
    definer = "TOSA" if operator.motion is None else "the motion engine"
    require(
        signature(node) in operator.types or (not is_from_tosa and signature(node) in operator.lowered_types),
        f"{definer} does not define this operator for these types and a result of {node.dtype}",
    )
    try:
        return operator.shape(node)
    except UndecidedError:
        return _with_unknowns(node.shape)


def _as_declared(node: Node, shape: Shape) -> Shape:
    """The shape, which must agree with the node's own, and takes from it the sizes that are unknown."""
    pairs = list(zip(shape, node.shape, strict=False))
    if len(shape) != len(node.shape) or any(is_known(a) and b not in (a, -1) for a, b in pairs):
        raise InvalidGraphError(f"the shape is {list(shape)}, but is declared as {list(node.shape)}")
    return tuple(found if declared == -1 else declared for found, declared in pairs)
