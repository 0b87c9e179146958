"""Problems for the kernels in which a team of threads shares each row."""

import numpy as np

from vgfserve.compiler.aten.tensor import Tensor, elementwise
from vgfserve.compiler.element_types import FP16, FP32, INT16, INT32
from vgfserve.selftest.problem import FP16_TOLERANCE, REQUESTS, Array, Problem, integers, normal


def softmax(x: Tensor) -> Tensor:
    """Over the last axis, as exporters write it."""
    powers = elementwise("EXP", x - x.reduce("REDUCE_MAX", -1))
    return powers * elementwise("RECIPROCAL", powers.reduce("REDUCE_SUM", -1))


def softmax_answer(x: Array) -> Array:
    powers = np.exp(x - x.max(-1, keepdims=True))
    shares: Array = powers / powers.sum(-1, keepdims=True)
    return shares


def sums() -> Problem:
    def graph(x: Tensor) -> list[Tensor]:
        return [x.reduce("REDUCE_SUM", axis) for axis in range(3)]

    def answer(x: Array) -> list[Array]:
        return [x.sum(axis, np.int32, keepdims=True) for axis in range(3)]

    return Problem("int32 sums along each axis", [integers(1, INT32, REQUESTS, 49, 300, 7)], graph, answer)


def long_row() -> Problem:
    """The greatest value comes many times, and the first must win."""

    def graph(x: Tensor) -> list[Tensor]:
        return [x.reduce("REDUCE_ARGMAX", 0)]

    arguments = [integers(1, INT16, REQUESTS, 150_001, limits=(-9999, 9999))]
    return Problem("argmax of a long row", arguments, graph, lambda x: [x.argmax(keepdims=True)])


def probabilities() -> Problem:
    """In thousandths, so that the tolerance holds the small ones too."""

    def answer(x: Array) -> list[Array]:
        return [softmax_answer(x.astype(float)) * 1000]

    arguments = [normal(1, FP32, REQUESTS, 24, 1000)]
    return Problem("fp32 softmax", arguments, lambda x: [softmax(x) * 1000], answer, 1e-5)


def normalisation() -> Problem:
    """One kernel stores both results."""

    def graph(x: Tensor, residual: Tensor) -> list[Tensor]:
        total = x + residual
        centred = total.to(FP32) - total.to(FP32).reduce("REDUCE_SUM", -1) * (1 / 768)
        variance = (centred * centred).reduce("REDUCE_SUM", -1) * (1 / 768)
        return [total, (centred * elementwise("RSQRT", variance)).to(FP16)]

    def answer(x: Array, residual: Array) -> list[Array]:
        total = x.astype(float) + residual
        return [total, (total - total.mean(-1, keepdims=True)) / total.std(-1, keepdims=True)]

    arguments = [normal(seed, FP16, REQUESTS, 128, 768) for seed in (1, 2)]
    return Problem("fp16 layer normalisation", arguments, graph, answer, FP16_TOLERANCE)


PROBLEMS = (sums, long_row, probabilities, normalisation)
