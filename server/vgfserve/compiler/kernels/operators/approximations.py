"""Shorter forms of functions, for values that end as fp16. docs/operators.md bounds their error."""

import functools
import math

from vgfserve.compiler.kernels.elements import with_sign_of
from vgfserve.compiler.kernels.meanings import APPROXIMATIONS
from vgfserve.compiler.kernels.transcendental import fit, polynomial
from vgfserve.spirv.enums import Glsl
from vgfserve.spirv.values import Value

_LOG2_E = math.log2(math.e)
_ERF_FIT = 2.4  # beyond this, erf is so close to 1 that the polynomial can stray
_TANH_IS_LINEAR = 0.005


def _exp(x: Value, factor: float = 1) -> Value:
    return (x * (factor * _LOG2_E)).glsl(Glsl.EXP_2)


def _tanh(x: Value) -> Value:
    # Near zero, the subtraction would cancel all but the error.
    return (abs(x) < _TANH_IS_LINEAR).select(x, (1 / (_exp(x, 2) + 1)).multiply_add(-2, 1))


@functools.cache
def _erfc_exponent() -> list[float]:
    coefficients = fit(lambda x: math.log2(math.erfc(x)) / x, 4, 0, _ERF_FIT)
    assert coefficients[-1] < 0, "past the fit, the exponent must go on falling"
    return coefficients


def _erf(x: Value) -> Value:
    size = abs(x)
    return with_sign_of(abs(1 - (size * polynomial(size, _erfc_exponent())).glsl(Glsl.EXP_2)), x)


APPROXIMATIONS.update(
    ERF=_erf, EXP=_exp, RECIPROCAL=lambda x: 1 / x, SIGMOID=lambda x: 1 / (_exp(x, -1) + 1), TANH=_tanh
)
