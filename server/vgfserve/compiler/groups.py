"""The nodes that one kernel computes: what fusion makes, and what scheduling and emission take."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from vgfserve.compiler.ir import Node, in_dependency_order
from vgfserve.compiler.operators import Family, family


class Rows(NamedTuple):
    """A tensor seen as [outer, length, inner], where the middle axis is reduced or broadcast."""

    outer: int
    length: int
    inner: int

    @classmethod
    def of(cls, reduction: Node) -> Rows:
        shape, axis = reduction.inputs[0].shape, reduction["axis"]
        return cls(math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :]))

    @property
    def number(self) -> int:
        return self.outer * self.inner


@dataclass(eq=False)
class Group:
    """One kernel's work. It has at most one anchor, or else any number of reductions over the same rows."""

    # What it stores. Each has the root's size; with reductions, the size of their operands or their results.
    results: list[Node]
    slots: int  # in each buffer of state
    members: set[Node] = field(default_factory=set)
    anchor: Node | None = None  # a contraction, window or scatter
    transposes: tuple[Node, ...] = ()  # on the way from a contraction to the root
    rows: Rows | None = None

    @property
    def root(self) -> Node:
        """The last node that it computes. The other results lie on the way."""
        return self.results[0]

    def reductions(self) -> list[Node]:
        return [node for node in self.nodes() if node in self.members and family(node) is Family.REDUCTION]

    def nodes(self) -> list[Node]:
        """The members and the tensors that they read, inputs first."""
        return in_dependency_order([self.root], self.members.__contains__)
