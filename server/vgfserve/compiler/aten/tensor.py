"""A little of PyTorch's tensor interface, over IR nodes. Lowerings are written with it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vgfserve.compiler import build, ir
from vgfserve.compiler.element_types import BOOLEAN, INT32, ElementType
from vgfserve.compiler.errors import InvalidGraphError
from vgfserve.compiler.ir import Node, Shape
from vgfserve.compiler.operators import OPERATORS
from vgfserve.compiler.operators.attributes import PROPAGATE_NAN

Scalar = bool | int | float


@dataclass(frozen=True, eq=False)
class Tensor:
    """Its node has the same shape, except that rank 0 is (1,). An empty tensor's node means nothing.

    Arithmetic broadcasts but does not promote: tensors must have one type, which Python numbers then take.
    """

    node: Node
    shape: Shape

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"

    @classmethod
    def of(cls, node: Node) -> Tensor:
        return cls(node, node.shape)

    @property
    def dtype(self) -> ElementType:
        return self.node.dtype

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def array(self) -> NDArray[Any] | None:
        """The elements of a constant; None for any other tensor."""
        if not self.size:
            return np.empty(self.shape, self.dtype.numpy)
        return None if self.node.contents is None else self.node.contents.array.reshape(self.shape)

    def axis(self, dim: int) -> int:
        """A dimension, counted from the front. As in PyTorch, rank 0 has the dimensions 0 and -1."""
        rank = max(self.rank, 1)
        if not -rank <= dim < rank:
            raise InvalidGraphError(f"{self} has no dimension {dim}")
        return dim % rank

    def reshape(self, *sizes: int) -> Tensor:
        """One size may be -1."""
        known = math.prod(size for size in sizes if size != -1)
        shape = tuple(self.size // max(known, 1) if size == -1 else size for size in sizes)
        if math.prod(shape) != self.size or min(shape, default=0) < 0:
            raise InvalidGraphError(f"{self} cannot take the shape {list(sizes)}")
        return Tensor(build.reshape(self.node, *shape or (1,)) if self.size else self.node, shape)

    def unsqueeze(self, axis: int) -> Tensor:
        axis %= self.rank + 1
        return self.reshape(*self.shape[:axis], 1, *self.shape[axis:])

    def with_rank(self, rank: int) -> Tensor:
        """With leading dimensions of size 1, as broadcasting adds them."""
        return self.reshape(*[1] * (rank - self.rank), *self.shape)

    def permute(self, *dims: int) -> Tensor:
        axes = tuple(map(self.axis, dims))
        if sorted(axes) != list(range(self.rank)):
            raise InvalidGraphError(f"{list(dims)} is no order of the dimensions of {self}")
        if list(axes) == sorted(axes):
            return self
        shape = tuple(self.shape[axis] for axis in axes)
        return Tensor(build.transpose(self.node, *axes) if self.size else self.node, shape)

    def move_axis(self, source: int, destination: int) -> Tensor:
        axes = list(range(self.rank))
        axes.insert(self.axis(destination), axes.pop(self.axis(source)))
        return self.permute(*axes)

    def expand(self, *shape: int) -> Tensor:
        if broadcast_shapes(self.shape, shape) != shape:
            raise InvalidGraphError(f"{self} does not broadcast to {list(shape)}")
        if not math.prod(shape):
            return empty(self.dtype, shape)
        return Tensor(build.tile(self.with_rank(len(shape)).node, shape or (1,)), shape)

    def window(self, dim: int, start: int, size: int, fill: Scalar = 0) -> Tensor:
        """Positions start to start + size of one dimension. Those outside the tensor hold `fill`."""
        axis = self.axis(dim)
        shape = build.with_size(self.shape, axis, size)
        if not (self.size and size):
            return full(shape, fill, self.dtype)
        return Tensor(build.window(self.node, axis, start, size, fill), shape)

    def to(self, dtype: ElementType) -> Tensor:
        """The IR's CAST, which rounds floats to the nearest integer. PyTorch's is `promotion.convert`."""
        return Tensor(build.cast(self.node, dtype), self.shape)

    def reduce(self, operator: str, dim: int) -> Tensor:
        """One of the IR's reductions. The dimension stays, with size 1."""
        axis, dtype = self.axis(dim), INT32 if operator == "REDUCE_ARGMAX" else self.dtype
        shape = build.with_size(self.node.shape, axis, 1)
        node = Node(operator, dtype, shape, (self.node,), _attributes(operator, {"axis": axis}))
        return Tensor(node, shape[: self.rank])

    def __add__(self, other: Operand) -> Tensor:
        return elementwise("ADD", self, other)

    def __radd__(self, other: Scalar) -> Tensor:
        return elementwise("ADD", self, other)

    def __sub__(self, other: Operand) -> Tensor:
        return elementwise("SUB", self, other)

    def __rsub__(self, other: Scalar) -> Tensor:
        return elementwise("SUB", other, self)

    def __mul__(self, other: Operand) -> Tensor:
        return elementwise("MUL", self, other)

    def __rmul__(self, other: Scalar) -> Tensor:
        return elementwise("MUL", self, other)

    def __truediv__(self, other: Operand) -> Tensor:
        """Of fp32, correctly rounded."""
        return elementwise("DIVIDE", self, other)

    def __rtruediv__(self, other: Scalar) -> Tensor:
        return elementwise("DIVIDE", other, self)

    def __neg__(self) -> Tensor:
        return elementwise("NEGATE", self, 0, 0) if self.dtype.is_float else 0 - self

    def __abs__(self) -> Tensor:
        return elementwise("ABS", self)

    def __gt__(self, other: Operand) -> Tensor:
        return elementwise("GREATER", self, other, dtype=BOOLEAN)

    def __ge__(self, other: Operand) -> Tensor:
        return elementwise("GREATER_EQUAL", self, other, dtype=BOOLEAN)

    def __lt__(self, other: Operand) -> Tensor:
        return elementwise("GREATER", other, self, dtype=BOOLEAN)

    def __le__(self, other: Operand) -> Tensor:
        return elementwise("GREATER_EQUAL", other, self, dtype=BOOLEAN)

    def equals(self, other: Operand) -> Tensor:
        return elementwise("EQUAL", self, other, dtype=BOOLEAN)

    def __and__(self, other: Operand) -> Tensor:
        return elementwise("LOGICAL_AND" if self.dtype is BOOLEAN else "BITWISE_AND", self, other)

    def __or__(self, other: Operand) -> Tensor:
        return elementwise("LOGICAL_OR" if self.dtype is BOOLEAN else "BITWISE_OR", self, other)

    def __xor__(self, other: Operand) -> Tensor:
        return elementwise("LOGICAL_XOR" if self.dtype is BOOLEAN else "BITWISE_XOR", self, other)

    def __invert__(self) -> Tensor:
        return elementwise("LOGICAL_NOT" if self.dtype is BOOLEAN else "BITWISE_NOT", self)


Operand = Tensor | Scalar


def constant(values: ArrayLike, dtype: ElementType) -> Tensor:
    array = np.asarray(values)
    if not array.size:
        return empty(dtype, array.shape)
    return Tensor(ir.constant(np.atleast_1d(array), dtype), array.shape)


def full(shape: Sequence[int], value: Scalar, dtype: ElementType) -> Tensor:
    """It takes no memory, on the host or the device."""
    with np.errstate(all="ignore"):  # as in PyTorch, a float that is too large becomes infinite
        return constant(np.broadcast_to(np.asarray(value).astype(dtype.numpy), shape), dtype)


def empty(dtype: ElementType, shape: Shape) -> Tensor:
    """A tensor of no elements."""
    return Tensor(ir.constant([0], dtype), shape)


def broadcast_shapes(*shapes: Shape) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise InvalidGraphError(f"the shapes {list(map(list, shapes))} do not broadcast") from None


def elementwise(
    operator: str, *operands: Operand, dtype: ElementType | None = None, **attributes: Any
) -> Tensor:
    """An elementwise operator of the IR. Numbers, and by default the result, take the last tensor's type."""
    common = [operand.dtype for operand in operands if isinstance(operand, Tensor)][-1]
    tensors = [operand if isinstance(operand, Tensor) else full((), operand, common) for operand in operands]
    shape = broadcast_shapes(*(tensor.shape for tensor in tensors))
    if not math.prod(shape):
        return empty(dtype or common, shape)
    inputs = tuple(tensor.with_rank(len(shape)).node for tensor in tensors)
    return Tensor(
        Node(operator, dtype or common, shape or (1,), inputs, _attributes(operator, attributes)), shape
    )


def where(condition: Tensor, if_true: Operand, if_false: Operand) -> Tensor:
    """At least one of the two must be a tensor."""
    return elementwise("SELECT", condition, if_true, if_false)


def maximum(a: Operand, b: Operand) -> Tensor:
    return elementwise("MAXIMUM", a, b)


def minimum(a: Operand, b: Operand) -> Tensor:
    return elementwise("MINIMUM", a, b)


def concatenate(parts: Sequence[Tensor], dim: int) -> Tensor:
    """Empty parts are left out, whatever their shape."""
    kept = [part for part in parts if part.size] or parts[:1]
    if len(kept) == 1:
        return kept[0]
    return Tensor.of(build.concat([part.node for part in kept], kept[0].axis(dim)))


def _attributes(operator: str, given: dict[str, Any]) -> dict[str, Any]:
    """PyTorch always propagates NaN."""
    return (
        {"nan_mode": PROPAGATE_NAN, **given} if "nan_mode" in OPERATORS[operator].node_attributes else given
    )
