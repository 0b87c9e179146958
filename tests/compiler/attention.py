"""Builds attention from IR nodes, as exporters write it, and works out its answer in float64."""

import numpy as np

from tests.compiler.nodes import node
from vgfserve.compiler import build
from vgfserve.compiler.element_types import BOOLEAN, FP16, FP32
from vgfserve.compiler.operators.attributes import PROPAGATE_NAN


def number(value, like):
    return build.scalar(value, like.dtype, len(like.shape))


def times(x, factor):
    return build.multiply(x, number(factor, x))


def product(a, b):
    """Of the last two axes."""
    zero = build.scalar(0, a.dtype, 1)
    operands = (build.reshape(x, -1, *x.shape[-2:]) for x in (a, b))
    total = node("MATMUL", *operands, zero, zero, dtype=FP32)
    return build.reshape(build.cast(total, a.dtype), *a.shape[:-1], b.shape[-1])


def flipped(x):
    rank = len(x.shape)
    return build.transpose(x, *range(rank - 2), rank - 1, rank - 2)


def softmax(x, axis=-1):
    axis %= len(x.shape)
    powers = node("EXP", node("SUB", x, node("REDUCE_MAX", x, axis=axis, nan_mode=PROPAGATE_NAN)))
    return build.multiply(powers, node("RECIPROCAL", node("REDUCE_SUM", powers, axis=axis)))


def guarded_softmax(x, masked=-np.inf):
    is_open = node("LOGICAL_NOT", node("EQUAL", x, number(masked, x), dtype=BOOLEAN))
    return node("SELECT", node("REDUCE_ANY", is_open, axis=len(x.shape) - 1), softmax(x), number(0, x))


def by_head(x, heads):
    """[batch, tokens, heads, size] becomes [batch, heads, tokens, size]. Too few heads are repeated."""
    batch, tokens, own, size = x.shape
    x = build.reshape(build.transpose(x, 0, 2, 1, 3), batch, own, 1, tokens, size)
    return build.reshape(build.tile(x, (batch, own, heads // own, tokens, size)), batch, heads, tokens, size)


def exported(q, k, v, adjust=lambda scores: scores, weigh=guarded_softmax, working=FP32):
    """PyTorch's scaled_dot_product_attention, of [batch, tokens, heads, size]."""
    dtype, root = q.dtype, q.shape[-1] ** -0.25
    q, k, v = (build.cast(by_head(x, q.shape[2]), working) for x in (q, k, v))
    weights = weigh(adjust(product(times(q, root), times(flipped(k), root))))
    return build.cast(build.transpose(product(weights, v), 0, 2, 1, 3), dtype)


def expected(q, k, v, adjust=lambda scores: scores, *, guarded=True):
    """What `exported` gives, with any number of further first axes."""
    q, k, v = (np.repeat(x, q.shape[-2] // x.shape[-2], -2).swapaxes(-2, -3).astype(float) for x in (q, k, v))
    with np.errstate(all="ignore"):
        scores = adjust(np.einsum("...qd,...kd->...qk", q, k) / np.sqrt(q.shape[-1]))
        powers = np.exp(scores - scores.max(-1, keepdims=True))
        weights = powers / powers.sum(-1, keepdims=True)
        if guarded:
            weights = np.where((scores == -np.inf).all(-1, keepdims=True), 0, weights)
        return np.einsum("...qk,...kd->...qd", weights, v).swapaxes(-2, -3)


def random(*shape, seed=0, dtype=FP16):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(dtype.numpy)
