"""Problems for the three kernels of attention, written as PyTorch exports it."""

from functools import partial

import numpy as np

from vgfserve.compiler.aten.operators.products import matrix_product
from vgfserve.compiler.aten.rows import scatter_rows
from vgfserve.compiler.aten.tensor import Tensor, constant, where
from vgfserve.compiler.element_types import FP16, FP32, INT32
from vgfserve.selftest.problem import FP16_TOLERANCE, REQUESTS, Array, Problem, integers, normal
from vgfserve.selftest.rows import softmax, softmax_answer


def _attend(queries: Tensor, keys: Tensor, values: Tensor, is_seen: Tensor | None) -> Tensor:
    """Of [heads, tokens, size]."""
    scores = matrix_product(queries.to(FP32), keys.to(FP32).permute(0, 2, 1)) * queries.shape[-1] ** -0.5
    scores = scores if is_seen is None else where(is_seen, scores, -np.inf)
    return matrix_product(softmax(scores), values.to(FP32)).to(FP16)


def _attend_answer(queries: Array, keys: Array, values: Array, is_seen: Array | bool) -> Array:
    scores = queries.astype(float) @ keys.swapaxes(1, 2) * queries.shape[-1] ** -0.5
    result: Array = softmax_answer(np.where(is_seen, scores, -np.inf)) @ values
    return result


def self_attention(name: str, heads: int, tokens: int, size: int, *, causal: bool) -> Problem:
    places = np.arange(tokens)

    def graph(queries: Tensor, keys: Tensor, values: Tensor) -> list[Tensor]:
        is_seen = constant(places[:, None], INT32) >= constant(places, INT32) if causal else None
        return [_attend(queries, keys, values, is_seen)]

    def answer(queries: Array, keys: Array, values: Array) -> list[Array]:
        return [_attend_answer(queries, keys, values, places[:, None] >= places if causal else True)]

    arguments = [normal(seed, FP16, REQUESTS, heads, tokens, size) for seed in (1, 2, 3)]
    return Problem(name, arguments, graph, answer, FP16_TOLERANCE)


def cached_attention() -> Problem:
    """A token is written into a cache, in its sequence's slot, and then attends to what precedes it."""
    heads, length, size = 3, 256, 64

    def graph(queries: Tensor, token: Tensor, place: Tensor, *cache: Tensor) -> list[Tensor]:
        keys, values = (scatter_rows(each, place, token) for each in cache)
        return [_attend(queries, keys, values, place >= constant(np.arange(length), INT32)), keys, values]

    def answer(queries: Array, token: Array, place: Array, *cache: Array) -> list[Array]:
        keys, values = (np.where(np.arange(length)[:, None] == place, token, each) for each in cache)
        return [_attend_answer(queries, keys, values, place >= np.arange(length))]

    arguments = (
        normal(1, FP16, REQUESTS, heads, 3, size),
        normal(2, FP16, REQUESTS, heads, 1, size),
        integers(3, INT32, REQUESTS, 1, 1, limits=(0, length - 1)),
    )
    cache = [normal(seed, FP16, heads, length, size) for seed in (4, 5)]
    return Problem("attention over a cache", arguments, graph, answer, FP16_TOLERANCE, cache)


PROBLEMS = (
    cached_attention,
    partial(self_attention, "attention", 6, 197, 64, causal=False),
    partial(self_attention, "causal attention with large heads", 2, 128, 128, causal=True),
    # Rows that are not multiples of 16 bytes rule out a workgroup's matrices.
    partial(self_attention, "attention with odd sizes", 3, 77, 20, causal=True),
)
