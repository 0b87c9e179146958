"""A convolution or MATMUL seen as matrix products."""

import math

from vgfserve.compiler.groups import Group


class Product:
    """`groups` independent products of [rows, depth] and [depth, columns].

    Requests that share their weights are rows of one product, so a batch is one larger GEMM.
    """

    def __init__(self, group: Group) -> None:
        assert group.anchor is not None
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
