"""Operators with their usual attributes, for tests that work out the answers with NumPy."""

import numpy as np


def integers(shape, dtype=np.int8, limit=128, seed=0):
    return np.random.default_rng(seed).integers(-limit, limit, shape, np.int32).astype(dtype)


def _sums(element):
    return {"i8": "i32", "i16": "i48"}.get(element, "f32")


def matmul(graph, a, b):
    zero = graph.constant([0], a.element)
    return graph.op("matmul", [a, b, zero, zero], ((*a.shape[:2], b.shape[2]), _sums(a.element)))


def convolution(graph, x, weights, **changes):
    """CONV2D without padding or bias. `changes` replace attributes, and do not affect the declared shape."""
    element = "i32" if x.element == "i8" else x.element
    zero, bias = graph.constant([0], x.element), graph.constant([0], element)
    sizes = [max(-1, x.shape[i] - weights.shape[i] + 1) for i in (1, 2)]
    attributes = {"pad": [0] * 4, "stride": [1, 1], "dilation": [1, 1], "acc_type": _sums(x.element)}
    operands = [x, graph.constant(weights), bias, zero, zero]
    return graph.op("conv2d", operands, ((x.shape[0], *sizes, len(weights)), element), **attributes | changes)


def convolved(x, weights):
    """What `convolution` yields."""
    patches = np.lib.stride_tricks.sliding_window_view(x, weights.shape[1:3], (1, 2))
    return np.tensordot(patches.astype(np.float64), weights.astype(np.float64), ((4, 5, 3), (1, 2, 3)))


def reduction(graph, name, x, axis):
    return graph.op(name, [x], ((*x.shape[:axis], 1, *x.shape[axis + 1 :]), x.element), axis=axis)


def transpose(graph, x, *perms):
    return graph.op("transpose", [x], ([x.shape[axis] for axis in perms], x.element), perms=perms)


def concat(graph, parts):
    """Along the first axis."""
    shape = (sum(part.shape[0] for part in parts), *parts[0].shape[1:])
    return graph.op("concat", parts, (shape, parts[0].element), axis=0)
