"""Problems for the kernels that take each element, or a window around it, by itself."""

import math

import numpy as np

from vgfserve.compiler.aten.rows import gather_rows, scatter_rows
from vgfserve.compiler.aten.tensor import Tensor, concatenate, constant, elementwise, full, maximum
from vgfserve.compiler.element_types import BF16, FP8_E4M3, FP8_E5M2, FP16, FP32, INT8, INT16, INT32, INT64
from vgfserve.compiler.operators.attributes import PROPAGATE_NAN, RASTER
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


def views() -> Problem:
    """Odd sizes make neighbouring threads store to one word."""
    places = integers(3, INT32, REQUESTS, 1, 11, limits=(0, 40))

    def graph(x: Tensor, rows: Tensor, places: Tensor) -> list[Tensor]:
        joined = concatenate([x.permute(2, 0, 1), x.permute(2, 0, 1).window(2, -2, 5, fill=7)], 2)
        return [joined, gather_rows(rows, places)]

    def answer(x: Array, rows: Array, places: Array) -> list[Array]:
        moved = x.transpose(2, 0, 1)
        padded = np.pad(moved[..., :3], ((0, 0), (0, 0), (2, 0)), constant_values=7)
        return [np.concatenate([moved, padded], 2), rows[:, places[0]]]

    arguments = integers(1, INT8, REQUESTS, 13, 22, 35), integers(2, INT16, REQUESTS, 1, 41, 7), places
    return Problem("views of int8 and int16", arguments, graph, answer)


def wide_integers() -> Problem:
    def graph(a: Tensor, b: Tensor) -> list[Tensor]:
        return [a * b + a, elementwise("INTDIV", a, b)]

    def answer(a: Array, b: Array) -> list[Array]:
        return [a * b + a, (a - np.fmod(a, b)) // b]

    divisors = integers(2, INT64, REQUESTS, 999) >> integers(3, INT64, REQUESTS, 999, limits=(1, 60)) | 1
    return Problem("int64 arithmetic", [integers(1, INT64, REQUESTS, 999), divisors], graph, answer)


def rounding() -> Problem:
    """Half of the numbers lie on a grid that makes many of them ties. None is an fp16 subnormal."""
    types = FP16, BF16, FP8_E4M3, FP8_E5M2
    x = normal(1, FP32, REQUESTS, 2, 2048, scale=4)
    x[:, 0] = np.round(x[:, 0] * 2**9) / 2**9
    x += np.copysign(np.float32(2**-9), x)

    def graph(x: Tensor) -> list[Tensor]:
        # The last is rounded only as it is stored, where the device can do that.
        return [*(x.to(each).to(FP32) for each in types), (x * 3).to(FP16)]

    def answer(x: Array) -> list[Array]:
        return [*(x.astype(each.numpy).astype(np.float32) for each in types), (x * 3).astype(np.float16)]

    return Problem("rounding to fp16, bf16 and fp8", [x], graph, answer)


def rounded_arithmetic() -> Problem:
    """A driver that merged the product into the sum would round once, and differ."""

    def graph(a: Tensor, b: Tensor) -> list[Tensor]:
        return [a / b, elementwise("SQRT", abs(a)), a * b + a]

    def answer(a: Array, b: Array) -> list[Array]:
        return [a / b, np.sqrt(abs(a)), a * b + a]

    arguments = [normal(seed, FP32, REQUESTS, 4099, scale=100) for seed in (1, 2)]
    return Problem("correctly rounded fp32", arguments, graph, answer)


def functions() -> Problem:
    def graph(x: Tensor) -> list[Tensor]:
        names = "EXP", "TANH", "ERF", "SINE"
        return [*(elementwise(name, x) for name in names), elementwise("LOG", abs(x))]

    def answer(x: Array) -> list[Array]:
        x = x.astype(float)
        return [np.exp(x), np.tanh(x), np.vectorize(math.erf)(x), np.sin(x), np.log(abs(x))]

    return Problem("fp32 functions", [normal(1, FP32, REQUESTS, 4099, scale=3)], graph, answer, 4e-6)


def special_values() -> Problem:
    x = np.resize(np.array([np.nan, np.inf, -np.inf, 0, 1, -2, 65520], np.float32), (REQUESTS, 64))

    def graph(a: Tensor, b: Tensor) -> list[Tensor]:
        return [maximum(a, b), a + b, a.to(FP16), a > b]

    def answer(a: Array, b: Array) -> list[Array]:
        return [np.maximum(a, b), a + b, a.astype(np.float16), a > b]

    return Problem("infinities and NaN", [x, np.sort(x)], graph, answer, has_special_values=True)


def scatter() -> Problem:
    places = np.argsort(normal(3, FP32, REQUESTS, 1, 100))[..., :17].astype(np.int32)

    def answer(x: Array, places: Array, rows: Array) -> list[Array]:
        x = x.copy()
        x[:, places[0]] = rows
        return [x]

    arguments = normal(1, FP16, REQUESTS, 2, 100, 24), places, normal(2, FP16, REQUESTS, 2, 17, 24)
    return Problem("scatter", arguments, lambda *operands: [scatter_rows(*operands)], answer)


def pool() -> Problem:
    def graph(x: Tensor) -> list[Tensor]:
        window = {"kernel": (3, 3), "stride": (2, 2), "pad": (1,) * 4, "nan_mode": PROPAGATE_NAN}
        return [apply("MAX_POOL2D", INT8, x, **window)]

    def answer(x: Array) -> list[Array]:
        return [patches(x, 3, 2, fill=-128).max((-1, -2))]

    return Problem("int8 max pool", [integers(1, INT8, REQUESTS, 1, 57, 57, 64)], graph, answer)


def depthwise() -> Problem:
    weights, bias = normal(2, FP16, 5, 5, 240, 1, scale=0.2), normal(3, FP16, 240)

    def graph(x: Tensor) -> list[Tensor]:
        zero = full([1], 0, FP16)
        operands = x, constant(weights, FP16), constant(bias, FP16), zero, zero
        window = {"pad": (2,) * 4, "stride": (1, 1), "dilation": (1, 1), "acc_type": 3, "local_bound": 0}
        return [apply("DEPTHWISE_CONV2D", FP16, *operands, **window)]

    def answer(x: Array) -> list[Array]:
        taps = patches(x.astype(float), 5, 1)
        return [np.einsum("nhwcij,ijc->nhwc", taps, weights[..., 0].astype(float)) + bias]

    arguments = [normal(1, FP16, REQUESTS, 1, 28, 28, 240)]
    return Problem("fp16 depthwise convolution", arguments, graph, answer, FP16_TOLERANCE)


def motion() -> Problem:
    """Dim images make many costs equal, and the first of those must win."""
    search = {"kernel_sizes": (5, 5), "input_strides": (2, 2), "padding": (2, 2)}
    search |= {"search_window_sizes": (7, 7), "window_strides": (1, 1), "window_offsets": (3, 3)}
    moves = np.array(list(np.ndindex(7, 7)))

    def graph(*images: Tensor) -> list[Tensor]:
        best = apply("MIN_SAD", INT8, *images, **search, search_pattern=RASTER)
        return [best, apply("RAW_SAD", INT16, *images, **search)]

    def answer(first: Array, second: Array) -> list[Array]:
        blocks, areas = patches(first[0, ..., None], 5, 2), patches(second[0, ..., None], 11, 2)
        costs = np.stack([abs(blocks - areas[..., y : y + 5, x : x + 5]).sum((-1, -2)) for y, x in moves])
        return [(moves[costs.argmin(0), ::-1] - 3).reshape(1, 1, 24, -1), costs.reshape(1, -1, 24, 32)]

    arguments = [integers(seed, INT8, REQUESTS, 1, 1, 48, 64, limits=(0, 3)) for seed in (1, 2)]
    return Problem("motion search", arguments, graph, answer)


PROBLEMS = (
    views,
    wide_integers,
    rounding,
    rounded_arithmetic,
    functions,
    special_values,
    scatter,
    pool,
    depthwise,
    motion,
)
