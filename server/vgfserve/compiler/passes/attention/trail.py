"""Steps over the casts, reshapes and transposes between the operators of a pattern."""

import math

from vgfserve.compiler.arrangement import Arrangement
from vgfserve.compiler.ir import Node, Shape
from vgfserve.compiler.operators.types import ATTENDED


class Trail:
    """The nodes that a match has passed. If it succeeds they vanish, so nothing else may read them."""

    def __init__(self) -> None:
        self.nodes: set[Node] = set()

    def source(self, node: Node) -> Node:
        """The earliest node that has the same elements in the same order."""
        steps = _steps(node)
        same = (i for i, order in enumerate(_orders(steps)) if order == Arrangement.original(node.size))
        return self._pass(steps[: max(same) + 1])

    def flipped_source(self, node: Node, rows: int, columns: int) -> Node | None:
        """The earliest node that holds the transposes of this one's matrices, if there is any."""
        steps, flipped = _steps(node), flipped_order((node.size // (rows * columns), rows, columns))
        found = [i for i, order in enumerate(_orders(steps)) if order == flipped]
        return self._pass(steps[: found[-1] + 1]) if found else None

    def operands(self, node: Node, operator: str) -> tuple[Node, ...]:
        """Of the node's source, if that is the given operator. Otherwise none."""
        node = self.source(node)
        return node.inputs if node.operator == operator else ()

    def _pass(self, steps: list[Node]) -> Node:
        self.nodes.update(steps)
        return steps[-1]


def flipped_order(shape: Shape) -> Arrangement | None:
    return Arrangement.original(math.prod(shape)).transposed(shape, (0, 2, 1))


def is_float_cast(node: Node) -> bool:
    return node.operator == "CAST" and node.dtype in ATTENDED and node.inputs[0].dtype in ATTENDED


def _steps(node: Node) -> list[Node]:
    steps = [node]
    while node.operator in ("RESHAPE", "TRANSPOSE") or is_float_cast(node):
        steps.append(node := node.inputs[0])
    return steps


def _orders(steps: list[Node]) -> list[Arrangement | None]:
    """For each step, how it arranges the elements of the first."""
    orders: list[Arrangement | None] = [Arrangement.original(steps[0].size)]
    for step in steps[:-1]:
        order = orders[-1]
        if order is not None and step.operator == "TRANSPOSE":
            order = order.transposed(step.shape, tuple(map(step["perms"].index, range(len(step.shape)))))
        orders.append(order)
    return orders


def uniform_number(node: Node) -> float | None:
    """The value of all elements, if it is known."""
    while node.operator in ("RESHAPE", "TRANSPOSE", "TILE"):
        node = node.inputs[0]
    if node.operator == "RECIPROCAL" and node.inputs[0].uniform_value:  # how exporters divide
        return 1 / float(node.inputs[0].uniform_value)
    return None if node.uniform_value is None else float(node.uniform_value)


def scaling(node: Node) -> tuple[Node, float] | None:
    """The operand and the factor, if the node multiplies or divides by a moderate positive number."""
    if node.operator not in ("MUL", "DIVIDE"):
        return None
    a, b = node.inputs[:2]
    for operand, other in [(a, b), (b, a)] if node.operator == "MUL" else [(a, b)]:
        factor = uniform_number(other)
        if factor is not None and 2**-16 <= factor <= 2**16 and operand.shape == node.shape:
            return operand, factor if node.operator == "MUL" else 1 / factor
    return None
