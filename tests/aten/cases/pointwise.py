import torch
from torch import inf, nan, stack, tensor
from torch.nn import functional as F

from tests.aten.authoring import booleans, call, case, floats, integers

aten = torch.ops.aten

EDGES = tensor([0.0, -0.0, 1e-9, 0.1, -0.5, 1, -1, 1.5, -2.5, 3, -7, 30, 88, 1e25, inf, -inf, nan])
WHOLE = tensor([0, 1, -1, 2, -3, 7, -7, 2**31, 2**53 + 1, 2**63 - 1, -(2**63) + 1])


def signs(results):
    """The results, and their zeros' signs, which a comparison would overlook."""
    results = stack(results)
    return results, (results == 0) & (1 / results < 0)


@case(EDGES, tolerance=0)
def rounding_and_signs(x):
    return signs([x.ceil(), x.floor(), x.round(), x.trunc(), -x, x.abs(), x.reciprocal(), x.sqrt(), x.sign()])


@case(EDGES, tolerance=1e-6)
def functions(x):
    names = "exp expm1 log log2 log10 log1p rsqrt erf sigmoid sin cos tan asin acos atan"
    names += " sinh cosh tanh asinh acosh atanh logit"
    results = stack([*(getattr(torch, name)(x) for name in names.split()), x.logit(0.01)])
    return results, results[:, 2] * 1e9


@case(EDGES[:, None], EDGES, tolerance=0)
def float_division(a, b):
    return signs([a / b, a // b, torch.div(a, b, rounding_mode="trunc"), a.fmod(b), a % b])


@case(EDGES[:, None], EDGES, tolerance=1e-6)
def powers_and_angles(a, b):
    return stack([a**b, a.atan2(b)]), stack([2**b, *(b**n for n in (0, 1, 2, 3, 5, -1, -2, 0.5, -0.5, 1.7))])


@case(EDGES[:, None], EDGES, tolerance=0)
def comparisons(a, b):
    relations = [a == b, a != b, a < b, a <= b, a > b, a >= b]
    logic = [a.logical_and(b), a.logical_or(b), a.logical_xor(b)]
    return (
        stack(relations + logic),
        stack([b == 0.1, b != 1, b < 0, b <= 0.1, b > -inf, b >= 3, b.isnan(), b.isinf(), b.logical_not()]),
        stack([a.maximum(b), a.minimum(b), a.clamp(b, b.abs()), a.clamp(max=b), torch.where(a > b, a, b)]),
        stack([b.clamp(-1, 2.5), b.clamp(min=0), b.clamp(3, 1), b.masked_fill(b > 1, -inf)]),
    )


@case(EDGES[:, None], EDGES, tolerance=1e-6)
def without_portable_kernels(a, b):
    return (
        stack([a.hypot(b), a.fmax(b), a.fmin(b), a.copysign(b)]),
        stack([b.exp2(), b.round(decimals=1), b.round(decimals=-1), 7 % b, b.signbit().float()]),
    )


@case(EDGES[:-3], tolerance=1e-6, keep=[aten.silu.default, aten.hardsigmoid.default, aten.hardswish.default])
def activations(x):
    results = [x.relu(), F.leaky_relu(x, 0.2), F.hardtanh(x, -1, 6), F.elu(x, 0.7), F.selu(x), F.gelu(x)]
    return stack([*results, F.gelu(x, approximate="tanh"), F.silu(x), F.hardsigmoid(x), F.hardswish(x)])


@case(
    calls=[
        call(WHOLE[:, None], WHOLE[1:]),
        call(WHOLE[:, None], WHOLE[:-1], fails="division by zero"),
    ]
)
def integer_division(a, b):
    return (
        stack([a // b, torch.div(a, b, rounding_mode="trunc"), a.fmod(b), a % b]),
        stack([a // 4, a % -3, aten.div.Scalar_mode(a, -5, rounding_mode="floor")]),
        a / b,
    )


@case(WHOLE[:, None], tensor([0, 1, 2, 5, 31, 32, 63, 64, 200, -1, -2]))
def integer_arithmetic(a, b):
    sums = [a.add(b, alpha=3), a.sub(b, alpha=2**40), a * b, a**b, a.maximum(b)]
    return (
        stack([*sums, a & b, a | b, a ^ b, a.bitwise_left_shift(b), a.bitwise_right_shift(b)]),
        stack([-a, a.abs(), a.sign(), ~a, a.relu(), a**3, a.clamp(-5, 2**62 + 1), a.round(), a & 6, a >> 1]),
        stack([a == 2**53, a > 2**53, a.isnan()]),
    )


@case(
    integers(8, low=0, high=256, dtype=torch.uint8),
    integers(8, low=-128, high=128, dtype=torch.int8),
    booleans(8),
    booleans(8),
)
def narrow_integers(u, s, p, q):
    return (
        stack([u + u, u * 3, -u, ~u, u >> 2, u << 3, u // 7, u % 9, u.sign()]),
        stack([u + s, u * s, u.minimum(s)]),
        stack([s * s, s.abs(), s // -3, s >> 9, s + p]),
        stack([p + q, p * q, p & q, p ^ q, ~p, p > q, p == q, p.maximum(q), p.minimum(q), u > s, s < 0.5]),
    )


@case(
    floats(6, dtype=torch.float16), floats(6, dtype=torch.bfloat16), integers(6, dtype=torch.int32), floats()
)
def promotion(half, brain, whole, single):
    return (
        stack([half + whole, aten.mul.Scalar(half, 1e5) - 1, aten.rsub.Scalar(half, 2, 3), half.exp()]),
        stack([half * brain, whole * single, aten.add.Scalar(whole, 0.5, 2), aten.div.Scalar(whole, 4)]),
        stack([whole.exp(), whole**2.0, whole.clamp(0.5, 4), torch.where(whole > 0, whole, single)]),
        aten.sub.Scalar(whole, 7) + whole[0].long(),
        stack([half == half[0].float(), half > 0.1]),
        brain / 3,
    )
