"""Norms, softmax and the gated linear unit. All compute in fp32, so squares of fp16 cannot overflow."""

import math
from collections.abc import Sequence

from vgfserve.compiler.aten.registry import Call, lowering
from vgfserve.compiler.aten.tensor import Tensor, elementwise
from vgfserve.compiler.element_types import FP32

_TRAINING = "it updates running statistics; call eval() on the model before exporting it"


def _standardise(call: Call, rows: Tensor, eps: float) -> tuple[Tensor, list[Tensor]]:
    """Gives each row the mean 0 and the variance 1. Also returns the old means, and the rows' factors."""
    if not rows.size:
        raise call.refuse("it normalises no elements; leave it out")
    rows, share = rows.to(FP32), 1 / rows.shape[1]
    mean = rows.reduce("REDUCE_SUM", 1) * share
    centred = rows - mean
    factor = elementwise("RSQRT", (centred * centred).reduce("REDUCE_SUM", 1) * share + eps)
    statistics = zip((mean, factor), call.results[1:], strict=True)
    return centred * factor, [x.reshape(*type.shape) for x, type in statistics]


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    x = x if weight is None else x * weight.to(FP32)
    return x if bias is None else x + bias.to(FP32)


def _by_channel(values: Tensor, x: Tensor) -> Tensor:
    return values.reshape(-1, *[1] * (x.rank - 2))


def _affine_by_channel(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    return _affine(x, *(None if each is None else _by_channel(each, x) for each in (weight, bias)))


@lowering("aten::native_layer_norm.out")
def _layer_norm(
    call: Call, x: Tensor, shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: float
) -> list[Tensor]:
    rows, statistics = _standardise(call, x.reshape(-1, math.prod(x.shape[-len(shape) :])), eps)
    return [_affine(rows.reshape(*x.shape), weight, bias), *statistics]


@lowering("aten::native_group_norm.out")
def _group_norm(
    call: Call,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    batch: int,
    channels: int,
    area: int,
    groups: int,
    eps: float,
) -> list[Tensor]:
    rows, statistics = _standardise(call, x.reshape(batch * groups, -1), eps)
    return [_affine_by_channel(rows.reshape(*x.shape), weight, bias), *statistics]


@lowering("aten::_native_batch_norm_legit.no_stats_out")
def _batch_norm_by_own_statistics(
    call: Call,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> list[Tensor]:
    channels = x.move_axis(1, 0)
    rows, statistics = _standardise(call, channels.reshape(x.shape[1], -1), eps)
    return [_affine_by_channel(rows.reshape(*channels.shape).move_axis(0, 1), weight, bias), *statistics]


@lowering("aten::_native_batch_norm_legit_no_training.out")
def _batch_norm(
    call: Call,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    momentum: float,
    eps: float,
) -> list[Tensor | None]:
    """Its other two results are empty."""
    factor = _affine(elementwise("RSQRT", variance.to(FP32) + eps), weight, None)
    return [_affine_by_channel(x.to(FP32) - _by_channel(mean.to(FP32), x), factor, bias), None, None]


@lowering("aten::_native_batch_norm_legit.out")
def _batch_norm_in_either_mode(
    call: Call,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    training: bool,
    momentum: float,
    eps: float,
) -> list[Tensor | None]:
    if training:
        raise call.refuse(_TRAINING)
    return _batch_norm(call, x, weight, bias, mean, variance, momentum, eps)


def _below_maximum(x: Tensor, dim: int) -> Tensor:
    x = x.to(FP32)
    return x - x.reduce("REDUCE_MAX", dim)


@lowering("aten::_softmax.out")
def _softmax(call: Call, x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    powers = elementwise("EXP", _below_maximum(x, dim))
    return powers * elementwise("RECIPROCAL", powers.reduce("REDUCE_SUM", dim))


@lowering("aten::_log_softmax.out")
def _log_softmax(call: Call, x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    shifted = _below_maximum(x, dim)
    return shifted - elementwise("LOG", elementwise("EXP", shifted).reduce("REDUCE_SUM", dim))


@lowering("aten::glu.out")
def _glu(call: Call, x: Tensor, dim: int) -> Tensor:
    half = x.shape[x.axis(dim)] // 2
    return x.window(dim, 0, half).to(FP32) * elementwise("SIGMOID", x.window(dim, half, half).to(FP32))
