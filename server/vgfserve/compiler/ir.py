"""The typed graph. A node is both an operation and the one tensor that it yields."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vgfserve.compiler.element_types import ElementType

Shape = tuple[int, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    operator: str  # a TOSA operator, INPUT, CONSTANT, or one that a pass introduces
    dtype: ElementType
    shape: Shape
    inputs: tuple[Node, ...] = ()
    attributes: Mapping[str, Any] = field(default_factory=dict)  # hashable values
    data: NDArray[Any] | None = None  # of a constant; may be a view of the model's file
    origin: str | None = None  # the TOSA operator that this node stands for, in plans and messages

    def __repr__(self) -> str:
        return f"{self.origin or self.operator} {self.dtype}{list(self.shape)}"

    def __getitem__(self, attribute: str) -> Any:
        return self.attributes[attribute]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def byte_size(self) -> int:
        return self.size * self.dtype.size

    @cached_property
    def uniform_value(self) -> Any:
        """The value of a constant whose elements all have the same bits; otherwise None."""
        if self.data is None:
            return None
        # Replicated constants are broadcast views, which may be far too large to scan.
        distinct = self.data[tuple(slice(None if stride else 1) for stride in self.data.strides)]
        bits = distinct.view(f"u{self.dtype.size}")
        first = bits.flat[0]
        if (bits.flat[:64] != first).any() or (bits != first).any():
            return None
        return float(distinct.flat[0]) if self.dtype.is_float else int(distinct.flat[0])


def constant(data: Any, dtype: ElementType) -> Node:
    array = np.asarray(data).astype(dtype.numpy, copy=False)
    return Node("CONSTANT", dtype, array.shape, data=array)


def in_dependency_order(roots: Iterable[Node], enter: Callable[[Node], bool] = lambda _: True) -> list[Node]:
    """The roots and what they depend on, inputs first. Inputs of nodes that fail `enter` are left out."""
    order: dict[Node, None] = {}
    # Iterative, as graphs can be deeper than Python's stack.
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, expanded = stack.pop()
        if node in order:
            continue
        if expanded or not enter(node):
            order[node] = None
        else:
            stack.append((node, True))
            stack.extend((operand, False) for operand in reversed(node.inputs))
    return list(order)


@dataclass(frozen=True)
class Graph:
    """Nodes that no output depends on are not part of the graph, so there is never dead code."""

    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]

    def nodes(self) -> list[Node]:
        return in_dependency_order(self.inputs + self.outputs)

    def rewrite(self, rule: Callable[[Node], Node | None]) -> Graph:
        """Apply `rule` to each node, inputs first. It returns a replacement, or None to keep the node."""
        result: dict[Node, Node] = {}
        for old in self.nodes():
            inputs = tuple(result[operand] for operand in old.inputs)
            node = old if inputs == old.inputs else replace(old, inputs=inputs)
            result[old] = rule(node) or node
        return Graph(
            tuple(result[node] for node in self.inputs), tuple(result[node] for node in self.outputs)
        )
