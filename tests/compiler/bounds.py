"""How far a float result may be from the reference model's, by the precision rules of TOSA 1.0.2.

The rules bound one operator on exact operands. Here the operands' own errors are carried along too.
Where no order of summation can round, or an operator is correctly rounded, the bound is zero.
"""

import math

import ml_dtypes
import numpy as np

from tests.support.tosa import DTYPES

FUNCTIONS = {
    "cos": np.cos,
    "erf": np.vectorize(math.erf),
    "exp": np.exp,
    "log": np.log,
    "reciprocal": np.reciprocal,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "sin": np.sin,
    "tanh": np.tanh,
}
# The axes of the weights that one sum of products runs over, after the axis of requests.
_DEPTH_AXES = {
    "conv2d": (2, 3, 4),
    "conv3d": (2, 3, 4, 5),
    "depthwise_conv2d": (1, 2),
    "matmul": (2,),
    "transpose_conv2d": (2, 3, 4),
}


def is_float(element):
    return "f" in element


def _format(element):
    info = ml_dtypes.finfo(DTYPES[element])
    return float(info.eps), float(info.smallest_normal)


def _ulp(x, element):
    eps, tiny = _format(element)
    return eps * np.exp2(np.floor(np.log2(np.maximum(abs(x), tiny))))


def function_bound(name, x, element):
    """The specification's bound on the error of a unary function, against its exact value."""
    eps, tiny = _format(element)
    exact = FUNCTIONS[name](x)
    size, base = np.maximum(abs(exact), tiny), 3 if element == "f32" else 1
    return {
        "cos": math.sqrt(eps) * (1 + abs(x)),
        "erf": 5 * _ulp(exact, element),
        "exp": eps * size * (base + 2 * abs(x)),
        "log": eps * np.maximum(5 * size, 0.5),
        "reciprocal": _ulp(exact, element),
        "rsqrt": 2 * _ulp(exact, element),
        "sigmoid": eps * size * 2 * (1 + abs(x)),
        "sin": np.maximum(2 * math.sqrt(eps) * abs(x), math.pi * tiny),
        "tanh": eps * np.maximum(4 * size * (base + 2 * abs(x)), 0.5),
    }[name]


def power_bound(x, y, element):
    eps, tiny = _format(element)
    exact, exponent = x**y, y * np.log(x)
    slip = eps * np.maximum(5.5 * abs(exponent), 0.55 * abs(y))
    base = 3 if element == "f32" else 1
    return exact * np.expm1(slip) + eps * np.maximum(exact, tiny) * (base + 2 * abs(exponent + slip))


def error_bound(name, operands, result, element, attributes):
    """For each element of `result`. Arrays have a first axis of requests, and operands are Traced."""
    if not is_float(element):
        # An integer made from an uncertain float could be anything.
        return np.full(result.shape, math.inf if any(x.error.any() for x in operands) else 0.0)
    with np.errstate(all="ignore"):
        real = result.astype(np.float64)
        error = np.broadcast_to(_error(name, operands, real, element, attributes), result.shape)
    tiny = _format(element)[1]
    may_flush = (abs(real) < tiny + error) & ((real != 0) | (error > 0)) & (not element.startswith("f8"))
    return np.where(np.isfinite(real), error + may_flush * tiny, math.inf)


def unrounded_bound(name, result, error):
    """How much further an fp16 result may be from the reference model's if it stays in fp32."""
    rounds = name in (*FUNCTIONS, *_DEPTH_AXES, "add", "sub", "mul", "pow", "cast", "avg_pool2d")
    if not (rounds or name in ("reduce_sum", "reduce_product")):
        return 0
    with np.errstate(all="ignore"):
        return np.nan_to_num(_ulp(abs(result.astype(np.float64)) + error, "f16") / 2, nan=math.inf)


def _error(name, operands, result, element, attributes):
    a, b = operands[0], operands[min(1, len(operands) - 1)]

    def rounded(error):
        return np.where(error > 0, error + _ulp(abs(result) + error, element), 0)

    if name in FUNCTIONS:
        exact = FUNCTIONS[name](a.real)
        drift = [abs(FUNCTIONS[name](a.real + side * a.error) - exact) for side in (-1, 1)]
        drift = a.error if name in ("sin", "cos") else np.maximum(*drift)
        return abs(result - exact) + drift + function_bound(name, a.real, element)
    if name in _DEPTH_AXES:
        axes = _DEPTH_AXES[name]
        depth = math.prod(b.real.shape[axis] for axis in axes)
        gain, peak = (abs(b.real) + b.error).sum(axes).max(), abs(a.real).max()
        drift = a.error.max() * gain + peak * b.error.sum(axes).max()
        bias = operands[2].real if name != "matmul" else np.zeros(1)
        grain = min(_grain(a.real) * _grain(b.real), _grain(bias))
        error = drift + _sum_error(peak * gain, depth, grain, attributes.get("acc_type", element))
        # The sum may be narrowed before the bias is added, or after.
        error += _sum_error(abs(result).max() + abs(bias).max(), 1, grain if not error else 0, element)
        return rounded(error + operands[2].error.max())
    match name:
        case "add" | "sub" | "cast":
            return rounded(sum(x.error for x in operands))
        case "mul":
            return rounded(abs(a.real) * b.error + abs(b.real) * a.error + a.error * b.error)
        case "pow":
            error = abs(result - a.real**b.real) + power_bound(a.real, b.real, element)
            return np.where(a.error + b.error > 0, math.inf, error)
        case "ceil" | "floor":
            return np.where(a.error > 0, math.inf, 0)
        case "abs" | "negate" | "clamp":
            return a.error
        case "reduce_sum":
            axis = attributes["axis"] + 1
            drift, size = (part.sum(axis, keepdims=True) for part in (a.error, abs(a.real)))
            accumulator = "f32" if element == "bf16" else element
            return rounded(drift + _sum_error(size, a.real.shape[axis], _grain(a.real), accumulator))
        case "reduce_product":
            growth = (1 + _format(element)[0]) ** a.real.shape[attributes["axis"] + 1] - 1
            return math.inf if a.error.any() else growth * abs(result)
        case "avg_pool2d":
            area = math.prod(attributes["kernel"])
            return rounded(a.error.max() + _sum_error(abs(a.real).max(), area + 1, 0, attributes["acc_type"]))
        case "fft2d" | "rfft2d":
            size = sum(abs(x.real).sum((2, 3), keepdims=True) for x in operands)
            drift = sum(x.error.sum((2, 3), keepdims=True) for x in operands)
            return drift + _sum_error(size, 2 * math.prod(a.real.shape[2:]) + 4, 0, element)
        case "resize" if attributes["mode"] == "BILINEAR":
            return a.error.max() + 20 * _format(element)[0] * abs(a.real).max()
    return max(x.error.max() for x in operands)  # the rest pick one of their operands' elements


def _grain(x):
    """The largest power of two that divides every element."""
    fraction, exponent = np.frexp(x[x != 0])
    digits = np.ldexp(fraction, 53).astype(np.int64)
    return np.ldexp((digits & -digits).astype(np.float64), exponent - 53).min(initial=math.inf)


def _sum_error(size, terms, grain, element):
    """Between two sums of multiples of `grain` whose magnitudes total `size`: half an ulp a term each."""
    eps, tiny = _format(element)
    return np.where((size * eps < 2 * grain) & (grain >= tiny), 0, terms * eps * size)
