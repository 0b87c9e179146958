"""New tensors, copies and conversions. Tensors are logical, so a memory format changes nothing here."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from vgfserve.compiler.aten.promotion import convert
from vgfserve.compiler.aten.registry import Call, lowering, refused
from vgfserve.compiler.aten.tensor import Operand, Scalar, Tensor, full
from vgfserve.compiler.element_types import BOOLEAN
from vgfserve.compiler.ir import derived_constant

_RANDOM = "random numbers would make answers differ from call to call"

refused(
    f"{_RANDOM}; pass them as an argument",
    "aten::rand.out",
    "aten::rand_like.out",
    "aten::randint.low_out",
    "aten::randn.out",
    "aten::randn_like.out",
    "aten::randperm.out",
)


def _filled(call: Call, value: Operand) -> Tensor:
    if isinstance(value, Tensor):
        return convert(value, call.result.dtype).expand(*call.result.shape)
    return full(call.result.shape, value, call.result.dtype)


@lowering("aten::zeros.out")
def _zeros(call: Call, size: Sequence[int]) -> Tensor:
    return _filled(call, 0)


@lowering("aten::ones.out")
def _ones(call: Call, size: Sequence[int]) -> Tensor:
    return _filled(call, 1)


@lowering("aten::empty.out", "aten::empty_permuted.out", "dim_order_ops::_empty_dim_order.out")
def _empty(call: Call, size: Sequence[int], order: int | Sequence[int] | None) -> Tensor:
    """Zeros, so that nothing of another request can show."""
    return _filled(call, 0)


@lowering("aten::full.out")
def _full(call: Call, size: Sequence[int], value: Scalar) -> Tensor:
    return _filled(call, value)


@lowering("aten::full_like.out")
def _full_like(call: Call, x: Tensor, value: Scalar, memory_format: int | None) -> Tensor:
    return _filled(call, value)


@lowering("aten::fill.Scalar_out", "aten::fill.Tensor_out")
def _fill(call: Call, x: Tensor, value: Operand) -> Tensor:
    return _filled(call, value)


@lowering("aten::scalar_tensor.out")
def _scalar_tensor(call: Call, value: Scalar) -> Tensor:
    return _filled(call, value)


def _computed(call: Call, step: str, compute: Callable[[], Any]) -> Tensor:
    """A constant that is computed only after the budget has admitted it."""
    shape = call.result.shape or (1,)
    return Tensor.of(derived_constant(step, lambda: compute().reshape(shape), call.result.dtype, shape))


@lowering("aten::arange.start_out")
def _range(call: Call, start: Scalar, end: Scalar, step: Scalar) -> Tensor:
    size = call.result.size
    return _computed(call, f"range {start} {step}", lambda: start + np.arange(size) * step)


@lowering("aten::arange.out")
def _range_from_zero(call: Call, end: Scalar) -> Tensor:
    return _range(call, 0, end, 1)


@lowering("aten::linspace.out")
def _even_steps(call: Call, start: Scalar, end: Scalar, steps: int) -> Tensor:
    size = call.result.size
    return _computed(call, f"even steps {start} {end}", lambda: np.linspace(start, end, size))


@lowering("aten::eye.out")
def _square_identity(call: Call, rows: int) -> Tensor:
    return _identity(call, rows, rows)


@lowering("aten::eye.m_out")
def _identity(call: Call, rows: int, columns: int) -> Tensor:
    rows, columns = call.result.shape
    return _computed(call, "identity", lambda: np.eye(rows, columns, dtype=bool))


@lowering(
    "aten::_to_copy.out", "dim_order_ops::_to_dim_order_copy.out", "dim_order_ops::_clone_dim_order.out"
)
def _convert(call: Call, x: Tensor, non_blocking: bool, order: int | Sequence[int] | None) -> Tensor:
    return convert(x, call.result.dtype)


@lowering("aten::copy.out")
def _copy(call: Call, x: Tensor, source: Tensor, non_blocking: bool) -> Tensor:
    return _filled(call, source)


@lowering("aten::clone.out")
def _clone(call: Call, x: Tensor, memory_format: int | None) -> Tensor:
    return x


@lowering("aten::_conj_physical.out", "et_copy::_h2d_copy.out", "et_copy::_d2h_copy.out")
def _unchanged(call: Call, x: Tensor) -> Tensor:
    return x


@lowering("aten::native_dropout.out")
def _dropout(call: Call, x: Tensor, probability: float, train: bool | None) -> tuple[Tensor, Tensor]:
    if train is not False and probability:
        raise call.refuse(f"{_RANDOM}; call the model's eval() before the export")
    return x, full(x.shape, True, BOOLEAN)
