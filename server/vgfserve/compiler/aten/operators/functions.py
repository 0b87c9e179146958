"""Functions of real numbers, and activations."""

import math
from collections.abc import Callable
from functools import partial

from vgfserve.compiler.aten.promotion import working
from vgfserve.compiler.aten.registry import Call, lowering
from vgfserve.compiler.aten.tensor import Scalar, Tensor, elementwise, maximum, minimum, where
from vgfserve.compiler.errors import InvalidGraphError

_exp, _expm1, _log, _log1p, _sqrt, _sigmoid = (
    partial(elementwise, name) for name in ("EXP", "EXPM1", "LOG", "LOG1P", "SQRT", "SIGMOID")
)
_LARGE = 2.0**30  # from here, 1 is nothing beside x * x even in float64


def _odd(x: Tensor, of_size: Tensor) -> Tensor:
    """An odd function, from its value at abs(x)."""
    return where(x > 0, of_size, where(x < 0, -of_size, x))


def _other_leg(x: Tensor) -> Tensor:
    return _sqrt((1 - x) * (1 + x))


def _half_exp(x: Tensor) -> Tensor:
    """It overflows later than exp(x) does."""
    root = _exp(x * 0.5)
    return root * 0.5 * root


def _sinh(x: Tensor) -> Tensor:
    size = abs(x)
    growth = _expm1(size)
    return _odd(x, where(size < 80, (growth + growth / (growth + 1)) * 0.5, _half_exp(size)))


def _cosh(x: Tensor) -> Tensor:
    size = abs(x)
    growth = _exp(size)
    return where(size < 80, (growth + 1 / growth) * 0.5, _half_exp(size))


def _asinh(x: Tensor) -> Tensor:
    size, square = abs(x), x * x
    moderate = _log1p(size + square / (1 + _sqrt(1 + square)))
    return _odd(x, where(size < _LARGE, moderate, _log(size) + math.log(2)))


def _acosh(x: Tensor) -> Tensor:
    excess = x - 1
    moderate = _log1p(excess + _sqrt(excess) * _sqrt(x + 1))
    return where(x < _LARGE, moderate, _log(x) + math.log(2))


def _atanh(x: Tensor) -> Tensor:
    size = abs(x)
    return _odd(x, where(size > 1, math.nan, _log1p(size * 2 / (1 - size)) * 0.5))


def _hard_step(x: Tensor) -> Tensor:
    return minimum(maximum(x + 3, 0), 6)


_FUNCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "aten::acos.out": lambda x: elementwise("ATAN2", _other_leg(x), x),
    "aten::acosh.out": _acosh,
    "aten::asin.out": lambda x: elementwise("ATAN2", x, _other_leg(x)),
    "aten::asinh.out": _asinh,
    "aten::atan.out": lambda x: elementwise("ATAN2", x, 1),
    "aten::atanh.out": _atanh,
    "aten::cos.out": partial(elementwise, "COSINE"),
    "aten::cosh.out": _cosh,
    "aten::erf.out": partial(elementwise, "ERF"),
    "aten::exp.out": _exp,
    "aten::exp2.out": partial(elementwise, "POWER", 2),
    "aten::expm1.out": _expm1,
    "aten::hardsigmoid.out": lambda x: _hard_step(x) / 6,
    "aten::hardswish.out": lambda x: x * _hard_step(x) / 6,
    "aten::log.out": _log,
    "aten::log10.out": partial(elementwise, "LOG10"),
    "aten::log1p.out": _log1p,
    "aten::log2.out": partial(elementwise, "LOG2"),
    "aten::relu.out": lambda x: maximum(x, 0),
    "aten::rsqrt.out": partial(elementwise, "RSQRT"),
    "aten::sigmoid.out": _sigmoid,
    "aten::silu.out": lambda x: x * _sigmoid(x),
    "aten::sin.out": partial(elementwise, "SINE"),
    "aten::sinh.out": _sinh,
    "aten::sqrt.out": _sqrt,
    "aten::tan.out": lambda x: elementwise("SINE", x) / elementwise("COSINE", x),
    "aten::tanh.out": partial(elementwise, "TANH"),
}


@lowering(*_FUNCTIONS)
def _function(call: Call, x: Tensor) -> Tensor:
    return _FUNCTIONS[call.operator](*working(call.result.dtype, x))


@lowering("aten::atan2.out")
def _atan2(call: Call, y: Tensor, x: Tensor) -> Tensor:
    return elementwise("ATAN2", *working(call.result.dtype, y, x))


@lowering("aten::hypot.out")
def _hypotenuse(call: Call, x: Tensor, y: Tensor) -> Tensor:
    a, b = map(abs, working(call.result.dtype, x, y))
    longer = maximum(a, b)
    ratio = where(longer > 0, minimum(a, b) / longer, 0)  # the legs' own squares could overflow
    return where(a.equals(math.inf) | b.equals(math.inf), math.inf, longer * _sqrt(1 + ratio * ratio))


@lowering("aten::logit.out")
def _logit(call: Call, x: Tensor, eps: float | None) -> Tensor:
    [x] = working(call.result.dtype, x)
    if eps is not None and eps >= 0:
        x = where(x < eps, eps, minimum(x, 1 - eps))
    return _log(x / (1 - x))


@lowering("aten::leaky_relu.out")
def _leaky_relu(call: Call, x: Tensor, negative_slope: Scalar) -> Tensor:
    [x] = working(call.result.dtype, x)
    return where(x > 0, x, x * negative_slope)


@lowering("aten::elu.out")
def _elu(call: Call, x: Tensor, alpha: Scalar, scale: Scalar, input_scale: Scalar) -> Tensor:
    [x] = working(call.result.dtype, x)
    return where(x > 0, x * scale, _expm1(x * input_scale) * (alpha * scale))


@lowering("aten::gelu.out")
def _gelu(call: Call, x: Tensor, approximate: str) -> Tensor:
    [x] = working(call.result.dtype, x)
    if approximate == "none":
        return x * 0.5 * (1 + elementwise("ERF", x * math.sqrt(0.5)))
    if approximate == "tanh":
        return x * 0.5 * (1 + elementwise("TANH", (x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)))
    raise InvalidGraphError(f"there is no approximation {approximate!r:.80}")
