"""Matrix products, and distances between rows."""

import math

import numpy as np

from vgfserve.compiler import build
from vgfserve.compiler.aten.registry import Call, lowering
from vgfserve.compiler.aten.tensor import Scalar, Tensor, constant, elementwise, full
from vgfserve.compiler.aten.windows import check_table, take, widen
from vgfserve.compiler.element_types import FP32, INT32
from vgfserve.compiler.errors import InvalidGraphError
from vgfserve.compiler.ir import Node


def matrix_product(a: Tensor, b: Tensor) -> Tensor:
    """Of two matrices, or two stacks of them. The sums keep their wide type, for a bias to be added."""
    if a.rank not in (2, 3) or b.shape[:-1] != (*a.shape[:-2], a.shape[-1]) or a.dtype is not b.dtype:
        raise InvalidGraphError(f"{a} and {b} cannot be multiplied")
    shape = (*a.shape[:-1], b.shape[-1])
    if not a.size:
        return widen(full(shape, 0, a.dtype))
    if not a.dtype.is_float:  # the contraction kernels have no wide integers
        terms = widen(a).unsqueeze(-1) * widen(b).unsqueeze(-3)
        return terms.reduce("REDUCE_SUM", -2).reshape(*shape)
    zero = build.scalar(0, a.dtype, 1)
    operands = (a.with_rank(3).node, b.with_rank(3).node, zero, zero)
    return Tensor.of(Node("MATMUL", FP32, (1, *shape)[-3:], operands)).reshape(*shape)


def _scaled(x: Tensor, factor: Scalar) -> Tensor:
    return x if factor == 1 else x * factor


@lowering("aten::mm.out", "aten::bmm.out")
def _mm(call: Call, a: Tensor, b: Tensor) -> Tensor:
    return matrix_product(a, b)


@lowering("aten::addmm.out")
def _addmm(call: Call, bias: Tensor, a: Tensor, b: Tensor, beta: Scalar, alpha: Scalar) -> Tensor:
    product = _scaled(matrix_product(a, b), alpha)
    return product + _scaled(widen(bias), beta) if beta else product  # beta = 0 ignores even NaN


@lowering("aten::linear.out")
def _linear(call: Call, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
    product = matrix_product(rows, weight.with_rank(2).permute(1, 0)).reshape(
        *x.shape[:-1], *weight.shape[:-1]
    )
    return product if bias is None else product + widen(bias)


def _lengths(differences: Tensor, p: float) -> Tensor:
    """The p-norm along the last dimension, which is dropped."""
    if not differences.size:
        return full(differences.shape[:-1], 0, FP32)
    sizes = elementwise("ABS", differences)
    if p == 0:
        length = (~sizes.equals(0)).to(FP32).reduce("REDUCE_SUM", -1)
    elif p in (1, math.inf):
        length = sizes.reduce("REDUCE_SUM" if p == 1 else "REDUCE_MAX", -1)
    elif p == 2:
        length = elementwise("SQRT", (sizes * sizes).reduce("REDUCE_SUM", -1))
    else:
        length = elementwise("POWER", elementwise("POWER", sizes, p).reduce("REDUCE_SUM", -1), 1 / p)
    return length.reshape(*differences.shape[:-1])


@lowering("aten::_cdist_forward.out")
def _cdist(call: Call, a: Tensor, b: Tensor, p: float, compute_mode: int | None) -> Tensor:
    """`compute_mode` only permits a less exact formula, which the exporter has applied where it chose to."""
    return _lengths(a.to(FP32).unsqueeze(-2) - b.to(FP32).unsqueeze(-3), p)


@lowering("aten::_pdist_forward.out")
def _pdist(call: Call, x: Tensor, p: float) -> Tensor:
    count, features = x.shape
    if not features:
        return full(call.result.shape, 0, FP32)
    check_table(math.comb(count, 2))
    a, b = (take(x, 0, constant(rows, INT32)).to(FP32) for rows in np.triu_indices(count, 1))
    return _lengths(a - b, p)
