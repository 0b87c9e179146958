"""Problems for convolutions and matrix products. They have real layers' sizes, and so get real tilings."""

import math
from functools import partial

import numpy as np

from vgfserve.compiler.aten.tensor import Tensor, constant, elementwise, full, maximum
from vgfserve.compiler.element_types import FP16, FP32, INT8, INT32, ElementType
from vgfserve.compiler.operators.attributes import SINGLE_ROUND
from vgfserve.selftest.problem import (
    FP16_TOLERANCE,
    REQUESTS,
    Array,
    Problem,
    apply,
    integers,
    normal,
    patches,
)

_FP32_TOLERANCE = 2e-5


def _convolve(x: Tensor, weights: Array, bias: Array, stride: int, zero_point: int = 0) -> Tensor:
    total, accumulator = (x.dtype, 3) if x.dtype.is_float else (INT32, 1)
    points = full([1], zero_point, x.dtype), full([1], 0, x.dtype)
    window = {"pad": (weights.shape[1] // 2,) * 4, "stride": (stride, stride), "dilation": (1, 1)}
    operands = x, constant(weights, x.dtype), constant(bias, total), *points
    return apply("CONV2D", total, *operands, **window, acc_type=accumulator, local_bound=0)


def _convolve_answer(x: Array, weights: Array, bias: Array, stride: int) -> Array:
    taps = patches(x.astype(float), weights.shape[1], stride)
    sums: Array = np.tensordot(taps, weights.astype(float), ((4, 5, 3), (1, 2, 3))) + bias
    return sums


def quantised_convolution() -> Problem:
    weights, bias = integers(2, INT8, 128, 3, 3, 64), integers(3, INT32, 128, limits=(-9999, 9999))
    multipliers, shift = integers(4, INT32, 128, limits=(2**30, 2**31 - 1)), 42
    input_point, output_point = -14, 5

    def graph(x: Tensor) -> list[Tensor]:
        scales = constant(multipliers, INT32), full([128], shift, INT8)
        points = full([1], 0, INT32), full([1], output_point, INT8)
        flags = {"scale32": 1, "per_channel": 1, "input_unsigned": 0, "output_unsigned": 0}
        sums = _convolve(x, weights, bias, 1, input_point)
        return [apply("RESCALE", INT8, sums, *scales, *points, rounding_mode=SINGLE_ROUND, **flags)]

    def answer(x: Array) -> list[Array]:
        sums = _convolve_answer(x.astype(int) - input_point, weights, bias, 1).astype(np.int64)
        return [(((sums * multipliers + (1 << shift - 1)) >> shift) + output_point).clip(-128, 127)]

    return Problem("int8 convolution", [integers(1, INT8, REQUESTS, 1, 28, 28, 64)], graph, answer)


def ragged_product() -> Problem:
    """No size fills a tile."""

    def graph(a: Tensor, b: Tensor) -> list[Tensor]:
        return [apply("MATMUL", INT32, a, b, full([1], 0, INT8), full([1], 0, INT8))]

    arguments = integers(1, INT8, REQUESTS, 3, 50, 75), integers(2, INT8, REQUESTS, 3, 75, 37)
    return Problem("int8 product of odd sizes", arguments, graph, lambda a, b: [a.astype(float) @ b])


def convolution(
    name: str, dtype: ElementType, side: int, kernel: tuple[int, int, int], stride: int
) -> Problem:
    """With a residual and a ReLU. `kernel` is the features, the taps each way and the channels."""
    features, taps, channels = kernel
    weights = normal(3, dtype, features, taps, taps, channels, scale=(taps * taps * channels) ** -0.5)
    bias, result_side = normal(4, dtype, features, scale=0.1), (side - 1) // stride + 1

    def graph(x: Tensor, residual: Tensor) -> list[Tensor]:
        return [maximum(_convolve(x, weights, bias, stride) + residual, 0)]

    def answer(x: Array, residual: Array) -> list[Array]:
        return [np.maximum(_convolve_answer(x, weights, bias, stride) + residual, 0)]

    arguments = (
        normal(1, dtype, REQUESTS, 1, side, side, channels),
        normal(2, dtype, REQUESTS, 1, result_side, result_side, features, scale=0.25),
    )
    return Problem(name, arguments, graph, answer, FP16_TOLERANCE if dtype is FP16 else _FP32_TOLERANCE)


def linear(name: str, rows: int, depth: int, features: int) -> Problem:
    """With a GELU."""
    weights, bias = normal(2, FP16, features, 1, 1, depth, scale=depth**-0.5), normal(3, FP16, features)

    def graph(x: Tensor) -> list[Tensor]:
        sums = _convolve(x, weights, bias, 1).to(FP32)
        return [(sums * 0.5 * (elementwise("ERF", sums * 0.5**0.5) + 1)).to(FP16)]

    def answer(x: Array) -> list[Array]:
        sums = _convolve_answer(x, weights, bias, 1)
        return [sums * 0.5 * (np.vectorize(math.erf)(sums * 0.5**0.5) + 1)]

    return Problem(name, [normal(1, FP16, REQUESTS, rows, 1, 1, depth)], graph, answer, FP16_TOLERANCE)


PROBLEMS = (
    quantised_convolution,
    ragged_product,
    partial(convolution, "fp32 convolution", FP32, 28, (128, 3, 32), 1),
    partial(convolution, "fp16 convolution", FP16, 14, (256, 3, 128), 1),
    partial(convolution, "fp16 convolution of an image", FP16, 65, (64, 7, 3), 2),
    partial(linear, "fp16 linear layer", 197, 384, 768),
    partial(linear, "fp16 linear layer of one row", 1, 576, 1536),
)
