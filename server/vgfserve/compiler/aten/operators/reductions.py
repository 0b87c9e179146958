"""Operators that combine elements along some dimensions."""

from collections.abc import Sequence

from vgfserve.compiler.aten.ordering import scan
from vgfserve.compiler.aten.promotion import convert
from vgfserve.compiler.aten.registry import Call, lowering
from vgfserve.compiler.aten.rows import accumulator, as_rows
from vgfserve.compiler.aten.tensor import Scalar, Tensor, elementwise, full
from vgfserve.compiler.element_types import BOOLEAN, FP32, INT8
from vgfserve.compiler.operators import OPERATORS

Dims = int | Sequence[int] | None  # none, or an empty list, means all


def _rows(x: Tensor, dims: Dims) -> Tensor:
    """[outer, length, inner], with the dimensions to reduce in the middle."""
    axes = sorted(set(map(x.axis, [dims] if isinstance(dims, int) else dims or ())))
    if not (axes and x.rank):
        return x.reshape(1, x.size, 1)
    # They gather at the last of them, so that neighbours in memory stay neighbours.
    before = [axis for axis in range(axes[-1]) if axis not in axes]
    return as_rows(x.permute(*before, *axes, *range(axes[-1] + 1, x.rank)), len(before), len(axes))


def _reduced(operator: str, rows: Tensor) -> Tensor:
    if rows.size:
        return rows.reduce(operator, 1)
    neutral = OPERATORS[operator].neutral
    if neutral is None:
        raise ValueError("there are no elements to choose from")
    return full((rows.shape[0], 1, rows.shape[2]), neutral, rows.dtype)


def _finished(call: Call, *results: Tensor) -> list[Tensor]:
    """The declared shapes say whether the reduced dimensions are kept."""
    return [x.reshape(*type.shape) for x, type in zip(results, call.results, strict=True)]


def _terms(call: Call, x: Tensor) -> Tensor:
    """PyTorch converts the elements to the result's type first."""
    return convert(x, call.result.dtype).to(accumulator(call.result.dtype))


@lowering("aten::sum.IntList_out")
def _sum(call: Call, x: Tensor, dims: Dims, keepdim: bool, dtype: int | None) -> list[Tensor]:
    return _finished(call, _reduced("REDUCE_SUM", _rows(_terms(call, x), dims)))


@lowering("aten::prod.int_out")
def _product(call: Call, x: Tensor, dims: Dims, keepdim: bool, dtype: int | None) -> list[Tensor]:
    return _finished(call, _reduced("REDUCE_PRODUCT", _rows(_terms(call, x), dims)))


@lowering("aten::prod.out")
def _product_of_all(call: Call, x: Tensor, dtype: int | None) -> list[Tensor]:
    return _product(call, x, None, False, dtype)


def _sum_over(rows: Tensor, divisor: float) -> Tensor:
    return elementwise("DIVIDE", _reduced("REDUCE_SUM", rows), divisor)


@lowering("aten::mean.out")
def _mean(call: Call, x: Tensor, dims: Dims, keepdim: bool, dtype: int | None) -> list[Tensor]:
    rows = _rows(convert(x, FP32), dims)
    return _finished(call, _sum_over(rows, rows.shape[1]))


@lowering("aten::mean.dtype_out")
def _mean_of_all(call: Call, x: Tensor, dtype: int | None) -> list[Tensor]:
    return _mean(call, x, None, False, dtype)


@lowering("aten::var.correction_out", "aten::var.out", "aten::var_mean.correction_out")
def _variance(call: Call, x: Tensor, dims: Dims, correction: Scalar | None, keepdim: bool) -> list[Tensor]:
    """`var.out` has `unbiased`, which is a correction of 1 or 0."""
    rows = _rows(convert(x, FP32), dims)
    mean = _sum_over(rows, rows.shape[1])
    deviations = rows - mean
    freedom = max(0, rows.shape[1] - (1 if correction is None else correction))
    return _finished(call, *[_sum_over(deviations * deviations, freedom), mean][: len(call.results)])


def _ordered(x: Tensor, dims: Dims) -> Tensor:
    return _rows(x.to(INT8) if x.dtype is BOOLEAN else x, dims)


def _reversed(x: Tensor) -> Tensor:
    """In the opposite order, without overflow. NaN stays NaN, which wins either way."""
    return x * -1 if x.dtype.is_float else ~x


@lowering("aten::amax.out")
def _amax(call: Call, x: Tensor, dims: Dims, keepdim: bool) -> list[Tensor]:
    return _finished(call, _reduced("REDUCE_MAX", _ordered(x, dims)))


@lowering("aten::amin.out")
def _amin(call: Call, x: Tensor, dims: Dims, keepdim: bool) -> list[Tensor]:
    return _finished(call, _reduced("REDUCE_MIN", _ordered(x, dims)))


@lowering("aten::max.unary_out")
def _max_of_all(call: Call, x: Tensor) -> list[Tensor]:
    return _amax(call, x, None, False)


@lowering("aten::min.unary_out")
def _min_of_all(call: Call, x: Tensor) -> list[Tensor]:
    return _amin(call, x, None, False)


@lowering("aten::argmax.out")
def _argmax(call: Call, x: Tensor, dim: int | None, keepdim: bool) -> list[Tensor]:
    return _finished(call, _reduced("REDUCE_ARGMAX", _ordered(x, dim)))


@lowering("aten::argmin.out")
def _argmin(call: Call, x: Tensor, dim: int | None, keepdim: bool) -> list[Tensor]:
    return _finished(call, _reduced("REDUCE_ARGMAX", _reversed(_ordered(x, dim))))


@lowering("aten::max.dim_max")
def _max(call: Call, x: Tensor, dim: int, keepdim: bool) -> list[Tensor]:
    rows = _ordered(x, dim)
    return _finished(call, _reduced("REDUCE_MAX", rows), _reduced("REDUCE_ARGMAX", rows))


@lowering("aten::min.dim_min")
def _min(call: Call, x: Tensor, dim: int, keepdim: bool) -> list[Tensor]:
    rows = _ordered(x, dim)
    return _finished(call, _reduced("REDUCE_MIN", rows), _reduced("REDUCE_ARGMAX", _reversed(rows)))


def _truth(call: Call, operator: str, x: Tensor, dims: Dims) -> list[Tensor]:
    """Here alone, an empty list means no dimensions."""
    flags = x.to(BOOLEAN)
    return _finished(call, flags if dims == () else _reduced(operator, _rows(flags, dims)))


@lowering("aten::any.out", "aten::any.dims_out")
def _any(call: Call, x: Tensor, dims: Dims, keepdim: bool) -> list[Tensor]:
    return _truth(call, "REDUCE_ANY", x, dims)


@lowering("aten::any.all_out")
def _any_of_all(call: Call, x: Tensor) -> list[Tensor]:
    return _truth(call, "REDUCE_ANY", x, None)


@lowering("aten::all.out", "aten::all.dims_out")
def _all(call: Call, x: Tensor, dims: Dims, keepdim: bool) -> list[Tensor]:
    return _truth(call, "REDUCE_ALL", x, dims)


@lowering("aten::all.all_out")
def _all_of_all(call: Call, x: Tensor) -> list[Tensor]:
    return _truth(call, "REDUCE_ALL", x, None)


@lowering("aten::cumsum.out")
def _cumulative_sum(call: Call, x: Tensor, dim: int, dtype: int | None) -> list[Tensor]:
    return _finished(call, scan(_rows(_terms(call, x), dim), Tensor.__add__))


@lowering("aten::cumprod.out")
def _cumulative_product(call: Call, x: Tensor, dim: int, dtype: int | None) -> list[Tensor]:
    return _finished(call, scan(_rows(_terms(call, x), dim), Tensor.__mul__, 1))
