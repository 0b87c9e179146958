"""Constructors for the nodes that passes add. They trust their arguments."""

import math
from collections.abc import Sequence

import numpy as np

from vgfserve.compiler.element_types import ElementType
from vgfserve.compiler.ir import Node, Shape, constant, derived_constant


def with_size(shape: Shape, axis: int, size: int) -> Shape:
    sizes = list(shape)
    sizes[axis] = size
    return tuple(sizes)


def round_up(number: int, multiple: int) -> int:
    return divide_up(number, multiple) * multiple


def divide_up(number: int, divisor: int) -> int:
    return -(-number // divisor)


def reshape(x: Node, *shape: int) -> Node:
    """One size may be -1."""
    sizes = tuple(x.size // -math.prod(shape) if size == -1 else size for size in shape)
    if sizes == x.shape:
        return x
    if x.is_constant:
        return derived_constant("reshape", lambda array: array.reshape(sizes), x.dtype, sizes, x)
    return Node("RESHAPE", x.dtype, sizes, (x,), {"shape": sizes})


def along_last_axis(x: Node, rank: int) -> Node:
    """A vector, shaped to broadcast against tensors of the given rank."""
    return reshape(x, *[1] * (rank - 1), x.size)


def transpose(x: Node, *perms: int) -> Node:
    return Node("TRANSPOSE", x.dtype, tuple(x.shape[axis] for axis in perms), (x,), {"perms": perms})


def reverse(x: Node, axis: int) -> Node:
    return Node("REVERSE", x.dtype, x.shape, (x,), {"axis": axis})


def tile(x: Node, shape: Shape) -> Node:
    multiples = tuple(full // size for full, size in zip(shape, x.shape, strict=True))
    return x if shape == x.shape else Node("TILE", x.dtype, shape, (x,), {"multiples": multiples})


def concat(parts: Sequence[Node], axis: int) -> Node:
    shape = with_size(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
    return Node("CONCAT", parts[0].dtype, shape, tuple(parts), {"axis": axis})


def window(x: Node, axis: int, start: int, size: int, fill: float = 0) -> Node:
    """Positions start to start + size of one axis. Those outside the tensor hold `fill`."""
    zeros = (0,) * len(x.shape)
    before, after = max(0, -start), max(0, start + size - x.shape[axis])
    if before or after:
        shape = with_size(x.shape, axis, before + x.shape[axis] + after)
        inputs = (x, scalar(fill, x.dtype, len(shape)))
        pairs = zip(with_size(zeros, axis, before), with_size(zeros, axis, after), strict=True)
        x = Node("PAD", x.dtype, shape, inputs, {"padding": sum(pairs, ())})
    if size == x.shape[axis]:
        return x
    shape = with_size(x.shape, axis, size)
    return Node(
        "SLICE", x.dtype, shape, (x,), {"start": with_size(zeros, axis, start + before), "size": shape}
    )


def scalar(value: float, dtype: ElementType, rank: int) -> Node:
    return constant(np.full((1,) * rank, value), dtype)


def cast(x: Node, dtype: ElementType) -> Node:
    return x if dtype is x.dtype else Node("CAST", dtype, x.shape, (x,))


def elementwise(operator: str, *operands: Node) -> Node:
    """The operands have one rank, and broadcast. The result has the type of the last."""
    shape = tuple(max(sizes) for sizes in zip(*(operand.shape for operand in operands), strict=True))
    return Node(operator, operands[-1].dtype, shape, operands)


def add(a: Node, b: Node) -> Node:
    return a if b.dtype.is_integer and b.uniform_value == 0 else elementwise("ADD", a, b)


def subtract(a: Node, b: Node) -> Node:
    return a if b.dtype.is_integer and b.uniform_value == 0 else elementwise("SUB", a, b)


def multiply(a: Node, b: Node) -> Node:
    return elementwise("MUL", a, b)


def reduce_sum(x: Node, axis: int) -> Node:
    return Node("REDUCE_SUM", x.dtype, with_size(x.shape, axis, 1), (x,), {"axis": axis})
