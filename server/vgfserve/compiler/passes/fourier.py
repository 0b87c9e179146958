"""Turns FFT2D and RFFT2D into Cooley-Tukey stages whose small transforms are matrix products."""

from dataclasses import replace

import numpy as np

from vgfserve.compiler import build
from vgfserve.compiler.element_types import FP32
from vgfserve.compiler.ir import Graph, Node, constant
from vgfserve.compiler.passes.convolutions import POINTWISE
from vgfserve.compiler.passes.settings import Settings

_RADIX = 64

Complex = tuple[Node, Node]


def lower_fourier_transforms(graph: Graph, settings: Settings) -> Graph:
    # An instruction's two results are two nodes; they share one transform.
    transforms: dict[tuple[tuple[Node, ...], int], Complex] = {}

    def lower(node: Node) -> Node | None:
        if node.operator not in ("FFT2D", "RFFT2D"):
            return None
        sign = 1 if node.attributes.get("inverse") else -1
        if (node.inputs, sign) not in transforms:
            settings.budget.check_bytes(8 * node.inputs[0].byte_size, repr(node))
            transforms[node.inputs, sign] = _transform_2d(node, sign)
        part: int = node["part"]
        return replace(transforms[node.inputs, sign][part], origin=node.origin)

    return graph.rewrite(lower)


def _transform_2d(node: Node, sign: int) -> Complex:
    real = node.inputs[0]
    zeros = constant(np.broadcast_to(np.float32(0), real.shape), FP32)
    x = (real, node.inputs[1] if node.operator == "FFT2D" else zeros)
    for kept in node.shape[2], node.shape[1]:
        first, second = (build.window(part, 2, 0, kept) for part in transform(x, sign))
        x = _swap((first, second))
    return x


def _swap(x: Complex) -> Complex:
    return build.transpose(x[0], 0, 2, 1), build.transpose(x[1], 0, 2, 1)


def _reshape(x: Complex, *shape: int) -> Complex:
    return build.reshape(x[0], *shape), build.reshape(x[1], *shape)


def _roots(rows: int, columns: int, length: int, sign: int) -> Complex:
    turns = np.outer(np.arange(rows), np.arange(columns))[None] % length / length
    # Rounding makes the roots on the axes exact, so that real spectra have no imaginary residue.
    roots = np.exp(sign * 2j * np.pi * turns).round(15)
    return constant(roots.real, FP32), constant(roots.imag, FP32)


def _matmul(x: Node, roots: Node) -> Node:
    """Laid out here, so that it stays in fp32 at every level: a spectrum soon outgrows fp16's range."""
    operands = x, build.reshape(roots, *roots.shape, 1)
    return Node("CONTRACT", FP32, x.shape, operands, {**POINTWISE, "layout": "vector"})


def _radix(length: int) -> int:
    """The length of the first stage's transforms: all of it, if it has no small factor."""
    return next((radix for radix in range(_RADIX, 1, -1) if length % radix == 0), length)


def count_roots(length: int) -> int:
    """The size of the largest table that `transform` makes."""
    rest = length
    while rest > _radix(rest):
        rest //= _radix(rest)
    return max(length, rest * rest, _radix(length) ** 2)


def transform(x: Complex, sign: int) -> Complex:
    """The discrete Fourier transform along the last axis, of any length."""
    shape, length = x[0].shape, x[0].shape[-1]
    if length == 1:
        return x
    radix = _radix(length)
    if radix == length:
        (a, b), (c, d) = _reshape(x, 1, -1, length), _roots(length, length, length, sign)
        product = build.subtract(_matmul(a, c), _matmul(b, d)), build.add(_matmul(a, d), _matmul(b, c))
        return _reshape(product, *shape)
    rest = length // radix
    a, b = transform(_swap(_reshape(x, -1, radix, rest)), sign)
    c, d = _roots(rest, radix, length, sign)
    twiddled = (
        build.subtract(build.multiply(a, c), build.multiply(b, d)),
        build.add(build.multiply(a, d), build.multiply(b, c)),
    )
    return _reshape(_swap(transform(_swap(twiddled), sign)), *shape)
