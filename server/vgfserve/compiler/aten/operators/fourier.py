"""Fourier transforms, and the arithmetic that turns their complex results into real ones."""

import math
from collections.abc import Sequence

import numpy as np

from vgfserve.compiler.aten.complexes import Parts, complex_lowering, join, split
from vgfserve.compiler.aten.registry import Call, lowering
from vgfserve.compiler.aten.tensor import Operand, Scalar, Tensor, concatenate, constant, elementwise
from vgfserve.compiler.aten.windows import count_to, take
from vgfserve.compiler.element_types import FP32, INT32
from vgfserve.compiler.errors import UnsupportedGraphError
from vgfserve.compiler.passes.fourier import count_roots, transform

_FORWARD, _INVERSE = -1, 1  # the sign of the exponent
_MAX_ROOTS = 1 << 21


def _check_length(length: int) -> None:
    if count_roots(length) > _MAX_ROOTS:
        raise UnsupportedGraphError(
            f"a transform of length {length} is too long, or has too large a prime factor; "
            f"pad it to a power of two, of at most {_MAX_ROOTS}"
        )


def _along(x: Parts, dim: int, sign: int, normalisation: int) -> Parts:
    """`normalisation` is 0, 1 or 2: how many times the result is divided by the root of the length."""
    real, imaginary = (part.move_axis(dim, -1) for part in x)
    length = real.shape[-1]
    _check_length(length)
    parts = (Tensor.of(part).move_axis(-1, dim) for part in transform((real.node, imaginary.node), sign))
    return Parts(*(part * math.sqrt(length) ** -normalisation if normalisation else part for part in parts))


def _transform(x: Parts, dims: Sequence[int], sign: int, normalisation: int) -> Parts:
    if len(set(map(x.real.axis, dims))) < len(dims):
        raise ValueError("a dimension is repeated")
    for dim in dims:
        x = _along(x, dim, sign, normalisation)
    return x


@lowering("aten::_fft_c2c.out")
@complex_lowering("aten::_fft_c2c.out")
def _fft(call: Call, x: Tensor, dims: Sequence[int], normalisation: int, forward: bool) -> Tensor:
    return join(*_transform(split(x), dims, _FORWARD if forward else _INVERSE, normalisation))


@lowering("aten::_fft_r2c.out")
@complex_lowering("aten::_fft_r2c.out")
def _fft_of_reals(call: Call, x: Tensor, dims: Sequence[int], normalisation: int, onesided: bool) -> Tensor:
    *others, last = dims
    kept = call.result.shape[last]
    half = Parts(*(part.window(last, 0, kept) for part in _along(split(x), last, _FORWARD, normalisation)))
    return join(*_transform(half, others, _FORWARD, normalisation))


@lowering("aten::_fft_c2r.out")
@complex_lowering("aten::_fft_c2r.out")
def _fft_to_reals(call: Call, x: Tensor, dims: Sequence[int], normalisation: int, length: int) -> Tensor:
    """The half of the spectrum that is left out mirrors the other, conjugated."""
    *others, last = dims
    _check_length(length)  # before tables of that length are made
    half, steps = _transform(split(x), others, _INVERSE, normalisation), count_to(length)
    real, imaginary = (take(part, last, constant(np.minimum(steps, length - steps), INT32)) for part in half)
    signs = constant(np.sign(length - 2 * steps), FP32).with_rank(x.rank).move_axis(-1, last)
    return _along(Parts(real, imaginary * signs), last, _INVERSE, normalisation).real


@lowering("aten::view_as_real_copy.out")
@complex_lowering("aten::view_as_real_copy.out")
def _as_real(call: Call, x: Tensor) -> Tensor:
    return concatenate([part.unsqueeze(-1) for part in split(x)], -1)


@lowering("aten::view_as_complex_copy.out")
@complex_lowering("aten::view_as_complex_copy.out")
def _as_complex(call: Call, x: Tensor) -> Tensor:
    return join(*(split(x).real.window(-1, side, 1).reshape(*x.shape[:-1]) for side in range(2)))


@lowering("aten::complex.out")
@complex_lowering("aten::complex.out")
def _complex(call: Call, real: Tensor, imaginary: Tensor) -> Tensor:
    return join(*(split(part).real.expand(*call.result.shape) for part in (real, imaginary)))


@complex_lowering("aten::_conj_physical.out")
def _conjugate(call: Call, x: Tensor) -> Tensor:
    real, imaginary = split(x)
    return join(real, imaginary * -1)


@complex_lowering("aten::abs.out")
def _magnitude(call: Call, x: Tensor) -> Tensor:
    real, imaginary = split(x)
    return elementwise("SQRT", real * real + imaginary * imaginary)


@complex_lowering("aten::add.out", "aten::add.Scalar_out", "aten::sub.out", "aten::sub.Scalar_out")
def _add(call: Call, x: Tensor, other: Operand, alpha: Scalar) -> Tensor:
    factor = -alpha if "sub" in call.operator else alpha
    return join(*(a + b * factor for a, b in zip(split(x), split(other), strict=True)))


@complex_lowering("aten::mul.out", "aten::mul.Scalar_out")
def _multiply(call: Call, x: Tensor, other: Operand) -> Tensor:
    (a, b), (c, d) = split(x), split(other)
    return join(a * c - b * d, a * d + b * c)
