"""Between floats and quantised integers. Each step rounds as it does in ExecuTorch's kernels."""

from vgfserve.compiler.aten.promotion import convert
from vgfserve.compiler.aten.registry import Call, lowering
from vgfserve.compiler.aten.tensor import Operand, Tensor, elementwise
from vgfserve.compiler.element_types import FP32, INT32, ElementType
from vgfserve.compiler.errors import InvalidGraphError


def _quantised(x: Tensor, scale: Operand, point: Operand, low: int, high: int, dtype: ElementType) -> Tensor:
    if not dtype.is_integer:
        raise InvalidGraphError(f"it cannot quantise to {dtype}")
    steps = elementwise("ROUND", convert(x, FP32) * (1 / convert(scale, FP32)))
    return elementwise("CLAMP", (steps + convert(point, FP32)).to(dtype), min_val=low, max_val=high)


def dequantised(x: Tensor, scale: Operand, point: Operand | None) -> Tensor:
    if point is not None:
        exact = FP32 if x.dtype.size < 4 else INT32 if x.dtype.size == 4 else x.dtype
        x = x.to(exact) - convert(point, exact)
    return x.to(FP32) * convert(scale, FP32)


def _single(parameter: Operand) -> Operand:
    return parameter.reshape() if isinstance(parameter, Tensor) else parameter


def _along(x: Tensor, axis: int, parameters: Tensor) -> Tensor:
    return parameters.reshape(-1, *[1] * (x.rank - 1 - x.axis(axis)))


def _by_token(x: Tensor, parameters: Tensor) -> Tensor:
    return parameters.reshape(*x.shape[:-1], 1)


@lowering(
    "quantized_decomposed::quantize_per_tensor.out",
    "quantized_decomposed::quantize_per_tensor.Tensor_out",
    "cortex_m::quantize_per_tensor.out",
)
def _quantise(
    call: Call, x: Tensor, scale: Operand, point: Operand, low: int, high: int, dtype: int
) -> Tensor:
    return _quantised(x, _single(scale), _single(point), low, high, call.result.dtype)


@lowering("cortex_m::dequantize_per_tensor.out")
def _dequantise(
    call: Call, x: Tensor, scale: Operand, point: Operand, low: int, high: int, dtype: int
) -> Tensor:
    return dequantised(x, _single(scale), _single(point))


@lowering(
    "quantized_decomposed::dequantize_per_tensor.out",
    "quantized_decomposed::dequantize_per_tensor.Tensor_out",
)
def _dequantise_to(
    call: Call,
    x: Tensor,
    scale: Operand,
    point: Operand,
    low: int,
    high: int,
    dtype: int,
    out_dtype: int | None,
) -> Tensor:
    return _dequantise(call, x, scale, point, low, high, dtype)


@lowering("quantized_decomposed::quantize_per_channel.out")
def _quantise_channels(
    call: Call, x: Tensor, scales: Tensor, points: Tensor, axis: int, low: int, high: int, dtype: int
) -> Tensor:
    return _quantised(x, _along(x, axis, scales), _along(x, axis, points), low, high, call.result.dtype)


@lowering("quantized_decomposed::dequantize_per_channel.out")
def _dequantise_channels(
    call: Call,
    x: Tensor,
    scales: Tensor,
    points: Tensor | None,
    axis: int,
    low: int,
    high: int,
    dtype: int,
    out_dtype: int | None,
) -> Tensor:
    return dequantised(x, _along(x, axis, scales), points and _along(x, axis, points))


@lowering("quantized_decomposed::quantize_per_token.out")
def _quantise_tokens(
    call: Call, x: Tensor, scales: Tensor, points: Tensor, low: int, high: int, dtype: int
) -> Tensor:
    return _quantised(x, _by_token(x, scales), _by_token(x, points), low, high, call.result.dtype)


@lowering("quantized_decomposed::dequantize_per_token.out")
def _dequantise_tokens(
    call: Call, x: Tensor, scales: Tensor, points: Tensor, low: int, high: int, dtype: int, out_dtype: int
) -> Tensor:
    return dequantised(x, _by_token(x, scales), _by_token(x, points))


@lowering("quantized_decomposed::add.out")
def _add(
    call: Call,
    a: Tensor,
    a_scale: float,
    a_point: int,
    a_low: int,
    a_high: int,
    b: Tensor,
    b_scale: float,
    b_point: int,
    b_low: int,
    b_high: int,
    scale: float,
    point: int,
    low: int,
    high: int,
) -> Tensor:
    total = dequantised(a, a_scale, a_point) + dequantised(b, b_scale, b_point)
    return _quantised(total, scale, point, low, high, call.result.dtype)
