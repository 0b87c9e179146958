"""A convolution or MATMUL seen as matrix products."""

import math
from typing import NamedTuple

from vgfserve.compiler.groups import Group
from vgfserve.compiler.ir import Node, in_dependency_order
from vgfserve.compiler.operators import Family, family


class Sizes(NamedTuple):
    """All that the cost model knows of a product."""

    groups: int
    rows: int
    columns: int
    depth: int
    taps: int
    gated: int  # 1 if patches are computed as they are loaded
    operations: int  # on each sum, before it is stored
    traffic: int  # bytes that are loaded and stored with each sum


class Product:
    """`groups` independent products of [rows, depth] and [depth, columns].

    Requests that share their weights are rows of one product, so a batch is one larger GEMM.
    """

    def __init__(self, group: Group) -> None:
        assert group.anchor is not None
        self.group = group
        self.node = node = group.anchor
        self.x, self.weight = node.inputs
        self.group_axes = 2 if self.weight.shape[1] > 1 else int(self.weight.shape[0] > 1)
        self.groups = math.prod(node.shape[: self.group_axes])
        self.rows = math.prod(node.shape[self.group_axes : -1])
        self.columns = node.shape[-1]
        self.channels = self.x.shape[-1]
        self.depth = math.prod(node["kernel"]) * self.channels

    def __str__(self) -> str:
        return f"{self.groups} x " * (self.groups > 1) + f"M{self.rows} N{self.columns} K{self.depth}"

    def epilogue(self) -> tuple[list[Node], list[Node]]:
        """The members that are computed after the sums, and the tensors that those load."""
        members = self.group.members - {self.node}
        nodes = in_dependency_order([self.group.root], members.__contains__)
        loaded = [x for x in nodes if x not in self.group.members and x.uniform_value is None]
        return [node for node in nodes if node in members], loaded

    def sizes(self) -> Sizes:
        computed, loaded = self.epilogue()
        operations = sum(family(node) is Family.ELEMENTWISE for node in computed)
        traffic = sum(x.dtype.size for x in (*self.group.results, *loaded) if x.size == self.node.size)
        patches = in_dependency_order([self.x], self.group.members.__contains__)
        gated = any(node in self.group.members and family(node) is Family.ELEMENTWISE for node in patches)
        taps = self.depth // self.channels
        return Sizes(self.groups, self.rows, self.columns, self.depth, taps, int(gated), operations, traffic)
