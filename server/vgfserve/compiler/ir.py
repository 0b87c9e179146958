"""The typed graph. A node is both an operation and the one tensor that it yields."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vgfserve.compiler.contents import Contents, DerivedContents
from vgfserve.compiler.element_types import ElementType
from vgfserve.compiler.errors import InvalidGraphError, UnsupportedGraphError
from vgfserve.compiler.ordering import dependencies_first

Shape = tuple[int, ...]  # until the inputs' shapes are given, an unknown size is -1

MAX_ELEMENTS = 2**31 - 1  # kernels index with 32-bit integers


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    operator: str  # a row of operators/table.py
    dtype: ElementType
    shape: Shape
    inputs: tuple[Node, ...] = ()
    attributes: Mapping[str, Any] = field(default_factory=dict)  # hashable values
    contents: Contents | None = None  # of a constant; its array lacks the request axis
    origin: str | None = None  # the model's own operator that this node stands for, in plans and messages
    strides: Shape | None = None  # in elements, of an input or output that is not dense
    is_relaxed: bool = False  # it may stay in fp32 until it is stored, and use shorter forms of functions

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

    @property
    def is_constant(self) -> bool:
        return self.contents is not None

    @property
    def uniform_value(self) -> Any:
        """The value of a constant whose elements all have the same bits; otherwise None."""
        return None if self.contents is None else self.contents.uniform_value


def constant(data: Any, dtype: ElementType) -> Node:
    with np.errstate(all="ignore"):  # a number too large for a float type is meant to become infinite
        array = np.asarray(data).astype(dtype.numpy, copy=False)
    return Node("CONSTANT", dtype, array.shape, contents=Contents(array))


def derived_constant(
    step: str, function: Callable[..., Any], dtype: ElementType, shape: Shape, *operands: Node
) -> Node:
    """`function` of the operands' arrays, called only if needed. `step` names it, with its parameters."""
    sources = [operand.contents for operand in operands if operand.contents is not None]
    assert len(sources) == len(operands)

    def compute() -> NDArray[Any]:
        with np.errstate(all="ignore"):
            result = function(*(source.array for source in sources))
            return np.asarray(result).astype(dtype.numpy, copy=False)

    description = repr((step, dtype, shape, [operand.shape for operand in operands]))
    return Node("CONSTANT", dtype, shape, contents=DerivedContents(description, compute, sources))


def check_shape(shape: Shape, what: str) -> None:
    if any(size < 1 for size in shape):
        raise InvalidGraphError(f"{what} has a dimension below 1")
    if math.prod(shape) > MAX_ELEMENTS:
        raise UnsupportedGraphError(f"{what} has {math.prod(shape)} elements; the limit is {MAX_ELEMENTS}")


def in_dependency_order(roots: Iterable[Node], enter: Callable[[Node], bool] = lambda _: True) -> list[Node]:
    """The roots and what they depend on, inputs first. Inputs of nodes that fail `enter` are left out."""
    return dependencies_first(roots, lambda node: node.inputs if enter(node) else ())


@dataclass(frozen=True)
class Graph:
    """Nodes that no output or update depends on are not part of the graph, so there is never dead code."""

    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]
    batch: int | None = None  # set once every tensor has the request axis
    state: tuple[Node, ...] = ()  # STATE leaves: tensors that outlive a call, as they are before it
    updates: tuple[Node, ...] = ()  # what each holds after the call; the leaf itself if it is unchanged

    def nodes(self) -> list[Node]:
        return in_dependency_order(self.inputs + self.state + self.outputs + self.updates)

    def readers(self) -> dict[Node, list[Node | None]]:
        """For each node, an entry for each use of it. None stands for the graph's caller."""
        readers: dict[Node, list[Node | None]] = {}
        for node in self.nodes():
            readers[node] = []
            for operand in node.inputs:
                readers[operand].append(node)
        for node in self.outputs + self.updates:
            readers[node].append(None)
        return readers

    def rewrite(self, rule: Callable[[Node], Node | None]) -> Graph:
        """Apply `rule` to each node, inputs first. It returns a replacement, or None to keep the node."""
        return self.rewrite_with_originals(lambda node, _: rule(node))

    def rewrite_with_originals(self, rule: Callable[[Node, Node], Node | None]) -> Graph:
        """`rule` also gets the node as this graph has it, since new inputs make a new node."""
        result: dict[Node, Node] = {}
        for old in self.nodes():
            inputs = tuple(result[operand] for operand in old.inputs)
            node = old if inputs == old.inputs else replace(old, inputs=inputs)
            result[old] = rule(node, old) or node
        inputs, outputs, state, updates = (
            tuple(result[node] for node in nodes)
            for nodes in (self.inputs, self.outputs, self.state, self.updates)
        )
        return Graph(inputs, outputs, self.batch, state, updates)
