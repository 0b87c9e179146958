"""PyTorch's rules for converting elements, and for the type in which operands meet."""

import functools

from vgfserve.compiler.aten.tensor import Operand, Tensor, elementwise, full
from vgfserve.compiler.aten.types import FP64
from vgfserve.compiler.element_types import BOOLEAN, FP32, INT16, INT32, INT64, UINT8, ElementType


def convert(x: Operand, dtype: ElementType) -> Tensor:
    """As `Tensor.to` does in PyTorch: floats lose their fraction, and narrow integers wrap."""
    if not isinstance(x, Tensor):
        return full((), x, dtype)
    if x.dtype is dtype:
        return x
    if x.dtype.is_float and dtype.is_integer:
        x = elementwise("TRUNC", x).to(INT64 if dtype is INT64 else INT32)
    elif dtype.is_float and dtype is not FP64 and x.dtype.size >= 4:
        x = x.to(FP32)  # PyTorch rounds to a narrower float through this one
    return x.to(dtype)


def common_type(*operands: Operand) -> ElementType:
    """Tensors of rank 0, and after them numbers, count only if they are of a higher kind."""
    tensors = [x for x in operands if isinstance(x, Tensor)]
    classes = (
        [x.dtype for x in tensors if x.rank],
        [x.dtype for x in tensors if not x.rank],
        [{bool: BOOLEAN, int: INT64, float: FP32}[type(x)] for x in operands if not isinstance(x, Tensor)],
    )
    return max((functools.reduce(_promoted, types) for types in classes if types), key=_kind)


def _kind(dtype: ElementType) -> int:
    return 2 * dtype.is_float + dtype.is_integer


def _promoted(a: ElementType, b: ElementType) -> ElementType:
    if a is not b and (_kind(a), a.size) == (_kind(b), b.size):  # each has values that the other lacks
        return FP32 if a.is_float else INT16
    return max(a, b, key=lambda dtype: (_kind(dtype), dtype.size))


def working(dtype: ElementType, *operands: Operand) -> list[Tensor]:
    """The operands of arithmetic whose result has this type, in the type that it is computed in.

    Narrow floats are computed in fp32 and rounded once, so a single value is not rounded beforehand.
    """
    wide = UINT8 if dtype is BOOLEAN else FP32 if dtype.is_float and dtype is not FP64 else dtype
    is_single = [not (isinstance(x, Tensor) and x.rank) for x in operands]
    return [
        convert(x if single and dtype.is_float else convert(x, dtype), wide)
        for x, single in zip(operands, is_single, strict=True)
    ]
