"""Pools. Every kind is separable, so each reduces its windows along one dimension after another.

Their one-dimensional forms arrive as two-dimensional ones, and `ceil_mode` shows in the result's shape.
"""

from collections.abc import Sequence

import numpy as np

from vgfserve.compiler.aten.registry import Call, lowering
from vgfserve.compiler.aten.tensor import Tensor, constant, elementwise, where
from vgfserve.compiler.aten.windows import Table, Windows, count_to, per_axis, reduce_taps, widen
from vgfserve.compiler.element_types import INT32


def _dims(call: Call) -> range:
    """The spatial dimensions, counted from the end."""
    return range(-3 if "3d" in call.operator else -2, 0)


def _settings(
    call: Call, kernel: Sequence[int], stride: Sequence[int], padding: Sequence[int], dilation: Sequence[int]
) -> list[tuple[int, ...]]:
    """For each spatial dimension: itself, and then its share of these."""
    dims = _dims(call)
    lists = (kernel, 1), (stride or kernel, 1), (padding, 0), (dilation, 1)
    return list(zip(dims, *(per_axis(values, len(dims), least) for values, least in lists), strict=True))


def _sliding(call: Call, x: Tensor, dim: int, taps: int, stride: int, padding: int, dilation: int) -> Windows:
    """Without the taps that fall outside."""
    start = count_to(call.result.shape[dim]) * stride - padding
    skipped = np.maximum(-(start // dilation), 0)
    last_tap = np.minimum((x.shape[dim] - 1 - start) // dilation, taps - 1)
    if (last_tap < skipped).any():
        raise call.refuse("a window lies wholly in the padding; use less padding or dilation")
    return Windows(dim, start + skipped * dilation, start + last_tap * dilation, dilation)


def _adaptive(call: Call, x: Tensor) -> list[Windows]:
    def along(dim: int) -> Windows:
        size, count = x.shape[dim], call.result.shape[dim]
        starts = count_to(count) * size
        return Windows(dim, starts // count, (starts + size - 1) // count)

    return list(map(along, _dims(call)))


def _averages(x: Tensor, windows: Sequence[Windows], counts: Sequence[Table]) -> Tensor:
    """The divisor is the product of `counts`, which has each dimension's."""
    for each in windows:
        x = each.sums(x)
    divisor = constant(1, x.dtype)
    for each, count in zip(windows, counts, strict=True):
        distinct = count[:1] if (count == count[0]).all() else count
        divisor *= constant(distinct, x.dtype).reshape(-1, *[1] * ~each.dim)
    return elementwise("DIVIDE" if x.dtype.is_float else "INTDIV", x, divisor)


def _maxima(x: Tensor, windows: Sequence[Windows]) -> tuple[Tensor, Tensor]:
    """With their positions within a channel: as in PyTorch, of the last NaN, or else the first maximum."""
    indices, stride = None, 1
    for each in reversed(windows):
        taps = each.read(x)
        positions = each.align(each.positions, taps.rank) * stride
        if indices is not None:
            positions += each.read(indices)
        stride *= x.shape[each.dim]
        x = reduce_taps("REDUCE_MAX", taps)
        # Inverted positions are negative and the earliest is the greatest, so one maximum serves both rules.
        rank = where(taps.equals(taps), where(taps.equals(x), ~positions, INT32.limits[0]), positions)
        best = reduce_taps("REDUCE_MAX", rank)
        indices = where(best < 0, ~best, best)
    assert indices is not None
    return x, indices


@lowering("aten::avg_pool2d.out", "aten::avg_pool3d.out")
def _avg_pool(
    call: Call,
    x: Tensor,
    kernel: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
) -> Tensor:
    settings = _settings(call, kernel, stride, padding, [1])
    windows = [_sliding(call, x, *each) for each in settings]
    if divisor_override is not None:
        counts = [np.array([divisor_override if dim == -1 else 1]) for dim in _dims(call)]
    elif count_include_pad:  # but not what `ceil_mode` adds beyond the padding
        counts = [
            np.minimum(x.shape[dim] + 2 * pad - count_to(call.result.shape[dim]) * step, taps)
            for dim, taps, step, pad, _ in settings
        ]
    else:
        counts = [each.counts for each in windows]
    return _averages(x, windows, counts)


@lowering("aten::_adaptive_avg_pool2d.out", "aten::_adaptive_avg_pool3d.out")
def _adaptive_avg_pool(call: Call, x: Tensor, output_size: Sequence[int]) -> Tensor:
    windows = _adaptive(call, x)
    return _averages(x, windows, [each.counts for each in windows])


@lowering("aten::max_pool2d_with_indices.out", "aten::max_pool3d_with_indices.out")
def _max_pool(
    call: Call,
    x: Tensor,
    kernel: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    ceil_mode: bool,
) -> tuple[Tensor, Tensor]:
    return _maxima(
        x, [_sliding(call, x, *each) for each in _settings(call, kernel, stride, padding, dilation)]
    )


@lowering("aten::adaptive_max_pool2d.out", "aten::adaptive_max_pool3d.out")
def _adaptive_max_pool(call: Call, x: Tensor, output_size: Sequence[int]) -> tuple[Tensor, Tensor]:
    return _maxima(x, _adaptive(call, x))


@lowering("aten::max_pool2d_with_indices_backward.grad_input")
def _max_pool_backward(
    call: Call,
    gradient: Tensor,
    x: Tensor,
    kernel: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    ceil_mode: bool,
    indices: Tensor,
) -> Tensor:
    """Each element looks at the windows that cover it, and takes the gradient of those that chose it."""
    for dim, taps, step, pad, spacing in _settings(call, kernel, stride, padding, dilation):
        padded = count_to(x.shape[dim]) + pad
        first = np.maximum(-(((taps - 1) * spacing - padded) // step), 0)
        covering = Windows(dim, first, np.minimum(padded // step, gradient.shape[dim] - 1))
        gradient, indices = covering.read_once(gradient), covering.read(indices)
    rows, columns = (constant(count_to(size), INT32) for size in x.shape[-2:])
    is_chosen = indices.to(INT32).equals(rows.unsqueeze(1) * columns.size + columns)
    return reduce_taps("REDUCE_SUM", where(is_chosen, widen(gradient), 0).reshape(-1, *x.shape))
