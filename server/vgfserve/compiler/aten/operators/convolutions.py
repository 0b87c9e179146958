"""Convolutions of any rank, plain and transposed, and their gradients.

Within this file, data is [groups, N, *space, channels] and weights are [groups, features, *taps, channels].
So all groups are one contraction, in which N is a spatial axis with a single tap.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from vgfserve.compiler import build
from vgfserve.compiler.aten.registry import Call, lowering
from vgfserve.compiler.aten.tensor import Tensor, concatenate
from vgfserve.compiler.aten.windows import Windows, count_to, per_axis, reduce_taps, widen
from vgfserve.compiler.element_types import FP32
from vgfserve.compiler.errors import InvalidGraphError
from vgfserve.compiler.ir import Node, Shape


class _Axis(NamedTuple):
    """How the weights slide along one spatial axis."""

    stride: int
    dilation: int
    padding: int  # before the data; the padding after it follows from `size`
    size: int  # of the result


_UNIT = _Axis(1, 1, 0, 1)


def _axes(
    stride: Sequence[int], padding: Sequence[int], dilation: Sequence[int], result: Shape
) -> list[_Axis]:
    sizes = result[2:]
    if not 1 <= len(sizes) <= 3:
        raise InvalidGraphError(f"a convolution has 1 to 3 spatial dimensions, not {len(sizes)}")
    settings = per_axis(stride, len(sizes), 1), per_axis(dilation, len(sizes), 1)
    return list(map(_Axis, *settings, per_axis(padding, len(sizes), 0), sizes))


def _split(x: Tensor, dim: int, *sizes: int) -> Tensor:
    axis = x.axis(dim)
    return x.reshape(*x.shape[:axis], *sizes, *x.shape[axis + 1 :])


def _merge(x: Tensor, axis: int) -> Tensor:
    """Joins a dimension and the next."""
    return x.reshape(*x.shape[:axis], -1, *x.shape[axis + 2 :])


def _grouped(x: Tensor, groups: int) -> Tensor:
    """From PyTorch's [N, groups x channels, *space]."""
    return _split(x, 1, groups, -1).permute(1, 0, *range(3, x.rank + 1), 2)


def _ungrouped(x: Tensor) -> Tensor:
    return _merge(x.permute(1, 0, -1, *range(2, x.rank - 1)), 1)


def _swap_ends(x: Tensor) -> Tensor:
    """Exchanges the dimensions on either side of the spatial ones."""
    return x.permute(0, -1, *range(2, x.rank - 1), 1)


def _convolve(x: Tensor, weight: Tensor, axes: Sequence[_Axis], groups: int, transposed: bool) -> Tensor:
    """Takes and gives PyTorch's layouts. The sums keep their wide type."""
    if not (x.size and weight.size) or x.dtype is not weight.dtype or x.rank != weight.rank:
        raise InvalidGraphError(f"{x} cannot be convolved with {weight}")
    x, weight = _grouped(x, groups), _split(weight, 0, groups, -1).move_axis(2, -1)
    return _ungrouped(_spread(x, _swap_ends(weight), axes) if transposed else _correlate(x, weight, axes))


def _correlate(x: Tensor, weight: Tensor, axes: Sequence[_Axis]) -> Tensor:
    pad: list[int] = []
    for dim, axis in enumerate(axes, 2):
        span = (axis.size - 1) * axis.stride + (weight.shape[dim] - 1) * axis.dilation + 1
        ends = axis.padding, span - axis.padding - x.shape[dim]
        if min(ends) < 0 or not x.dtype.is_float:  # only the float kernels pad, and they do not crop
            x, ends = x.window(dim, -axis.padding, span), (0, 0)
        pad += ends
    if not x.dtype.is_float:
        return _correlate_integers(x, weight, axes)
    groups, batch, *_, channels = x.shape
    if channels == 1 and groups > 1 and len(axes) <= 2:
        return _correlate_channels(x, weight, axes, pad)
    attributes = _sliding([_UNIT, *axes], (1, *weight.shape[2:-1]), [0, 0, *pad]) | {"layout": "plain"}
    shape = (groups, batch, *(axis.size for axis in axes), weight.shape[1])
    return Tensor.of(Node("CONTRACT", FP32, shape, (x.node, weight.unsqueeze(2).node), attributes))


def _sliding(axes: Sequence[_Axis], kernel: Shape, pad: Sequence[int]) -> dict[str, object]:
    stride, dilation, *_ = zip(*axes, strict=True)
    return {"kernel": kernel, "stride": stride, "dilation": dilation, "pad": tuple(pad), "fill": 0}


def _correlate_channels(x: Tensor, weight: Tensor, axes: Sequence[_Axis], pad: Sequence[int]) -> Tensor:
    """With one channel a group, the matrices would be too thin. The depthwise kernel has two spatial axes."""
    (groups, batch, *space, _), features = x.shape, weight.shape[1]
    sizes, kernel = [axis.size for axis in axes], (1, *weight.shape[2:-1])[-2:]
    x = x.move_axis(0, -1).reshape(batch, *(1, *space)[-2:], groups)
    weight = weight.reshape(groups * features, *kernel).move_axis(0, -1)
    attributes = _sliding([_UNIT, *axes][-2:], kernel, [0, 0, *pad][-4:])
    shape = (batch, *(1, *sizes)[-2:], groups * features)
    sums = Tensor.of(Node("DEPTHWISE", FP32, shape, (x.node, weight.node), attributes))
    return sums.reshape(batch, *sizes, groups, features).move_axis(-2, 0)


def _correlate_integers(x: Tensor, weight: Tensor, axes: Sequence[_Axis]) -> Tensor:
    """The contraction kernels have no wide integers, so this sums the products of each patch."""
    groups, features, *kernel, channels = weight.shape
    shape, patches = (*x.shape[:2], *(axis.size for axis in axes), features), x
    for dim, (axis, taps) in enumerate(zip(axes[::-1], kernel[::-1], strict=True), 2):
        first = count_to(axis.size) * axis.stride
        patches = Windows(-dim, first, first + (taps - 1) * axis.dilation, axis.dilation).read(patches)
    patches = patches.reshape(math.prod(kernel), groups, -1, 1, channels)
    weight = weight.reshape(groups, 1, features, -1, channels).move_axis(3, 0)
    terms = (widen(patches) * widen(weight)).move_axis(-1, 0)
    return reduce_taps("REDUCE_SUM", _merge(terms, 0)).reshape(*shape)


def _spread(x: Tensor, weight: Tensor, axes: Sequence[_Axis], done: Sequence[_Axis] = ()) -> Tensor:
    """A transposed convolution. Each level of recursion rewrites one axis, and `done` has those before it.

    Each phase of the stride is a plain convolution with every stride-th tap. The phases are computed as
    features, and then interleaved, so no product with an inserted zero is paid for.
    """
    if len(done) == len(axes):
        return _correlate(x, weight, done)
    dim, (stride, dilation, padding, size) = 2 + len(done), axes[len(done)]
    if dilation > 1:  # the phases would read different positions, so zeros are inserted after all
        x, stride = _merge(x.unsqueeze(dim + 1).window(dim + 1, 0, stride), dim), 1
    first, offset = divmod(padding, stride)
    steps = build.divide_up(offset + size, stride)
    shortest, longer = divmod(weight.shape[dim], stride)
    weight = _split(weight.window(dim, 0, build.round_up(weight.shape[dim], stride)), dim, -1, stride)

    def phases(start: int, count: int, taps: int) -> Tensor:
        part = Tensor.of(build.reverse(weight.window(dim, 0, taps).window(dim + 1, start, count).node, dim))
        plain = _Axis(1, dilation, (taps - 1) * dilation - first, steps)
        return _split(_spread(x, _merge(part.move_axis(dim + 1, 1), 1), axes, [*done, plain]), -1, count, -1)

    # Zero weights could even out the phases, but they would spread NaN and infinity.
    kinds = (0, longer, shortest + 1), (longer, stride - longer, shortest)
    sums = concatenate([phases(start, count, taps) for start, count, taps in kinds if count and taps], -2)
    sums = sums.window(-2, 0, stride)  # a stride longer than the kernel leaves gaps
    return _merge(sums.move_axis(-2, dim + 1), dim).window(dim, offset, size)


@lowering("aten::convolution.out")
def _convolution(
    call: Call,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Tensor:
    """`output_padding` only adds to the result's size, which is declared."""
    axes = _axes(stride, padding, dilation, call.result.shape)
    sums = _convolve(x, weight, axes, groups, transposed)
    return sums if bias is None else sums + widen(bias).reshape(-1, *[1] * len(axes))


@lowering("aten::convolution_backward.out")
def _convolution_backward(
    call: Call,
    gradient: Tensor,
    x: Tensor,
    weight: Tensor,
    bias_sizes: Sequence[int] | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
    output_mask: Sequence[bool],
) -> list[Tensor | None]:
    of_x = _convolve(gradient, weight, _axes(stride, padding, dilation, x.shape), groups, not transposed)
    # The weights' gradient slides one side over the other, summing over N. Stride and dilation trade places.
    data, taps = (gradient, x) if transposed else (x, gradient)
    data, taps = (_swap_ends(_grouped(side, groups)) for side in (data, taps))
    of_weight = _correlate(data, taps, _axes(dilation, padding, stride, weight.shape))
    of_weight = _merge(_swap_ends(of_weight).move_axis(-1, 2), 0)
    of_bias = reduce_taps("REDUCE_SUM", widen(gradient).move_axis(1, -1).reshape(-1, gradient.shape[1]))
    wanted = zip((of_x, of_weight, of_bias), output_mask, strict=True)
    return [result if is_wanted else None for result, is_wanted in wanted]
