import torch
from torch import inf, nan

from tests.aten.authoring import booleans, case, floats, integers

aten = torch.ops.aten
SPECIAL = torch.tensor([[1, nan, -inf, nan, 1], [0.0, -0.0, inf, -2, inf], [-inf, -inf, -inf, -inf, -inf]])


@case(floats(2, 3, 4), integers(3, 4, low=-(2**31), high=2**31, dtype=torch.int32), booleans(5))
def totals(x, whole, flags):
    return (
        x.sum((0, -1)),
        x.sum((1, 2), keepdim=True),
        x.sum([]),
        x.sum(0, dtype=torch.int32),
        x.half().mean(1),
        x.mean(),
        x.prod(-1),
        x[0, 0, 0].sum(0),
        whole.sum(1),
        whole.mean(0, dtype=torch.float32),
        whole.prod(),
        flags.sum(),
        flags.sum(dtype=torch.bool),
    )


@case(floats(2, 3))
def of_nothing(x):
    x = x[:, :0]
    return x.sum(1), x.prod(1), x.mean(1), x.any(1), x.var(1), x.cumsum(1).sum()


@case(SPECIAL)
def extremes(x):
    return x.amax(1), x.amin(0, keepdim=True), x.max(), x[1:].min(), *x.max(1), *x.min(-1, keepdim=True)


@case(SPECIAL, torch.tensor([[2**32, -(2**63), 2**32], [1, -(2**63), 2**63 - 1]]), booleans(2, 3))
def positions(x, whole, flags):
    return (
        x.argmax(1),
        x.argmin(),
        x[1:].argmax(keepdim=True),
        x[0, 0].argmin(0),
        whole.argmax(-1),
        whole.argmin(1),
        whole.to(torch.uint8).argmin(0),
        *flags.min(1),
        flags.amax(0),
    )


@case(
    integers(2, 3, 2, low=0, high=3, dtype=torch.uint8), keep=[aten.all.default, aten.all.dim, aten.all.dims]
)
def truths(x):
    flags = x > 1
    return (
        x.any(1),
        flags.any(),
        flags.any((0, 2), keepdim=True),
        aten.any.dims(x.float(), []),
        x.all(-1),
        flags.all(),
        (~flags).all((0, 1)),
    )


@case(floats(3, 4, 2, low=1000, high=1004))
def variances(x):
    return (
        x.var((0, 2), correction=0.5, keepdim=True),
        aten.var.dim(x, [1], False),
        x.var(2, correction=3),
        *torch.var_mean(x),
    )


@case(floats(2, 11, 3), booleans(3000), keep=[aten.cumprod.default])
def scans(x, flags):
    return x.cumsum(1), x.half().cumsum(0), x[0, 0, 0].cumsum(-1), x.cumprod(-2), flags.cumsum(0)


@case(SPECIAL)
def special_order(x):
    return *x.sort(stable=True, descending=True), *x.median(1), x.median(), x.topk(3, largest=False)[0]


@case(integers(2, 9, low=-2, high=2), integers(2, 9, low=-2, high=2))
def long_integer_order(high, low):
    return tuple((high * 2**61 + low * 2**30).sort(stable=True))


@case(lambda: torch.randperm(3 * 70).view(70, 3).half())
def order(x):
    return *x.topk(5, 0), *x.topk(1), *x[:2].to(torch.int8).sort(), *x[0, 0].topk(1)


@case(integers(1, 777, low=0, high=100, dtype=torch.uint8))
def few_of_many(x):
    """PyTorch leaves the order of equal values open, so they are made to differ."""
    return tuple((x - torch.arange(777) / 1024).topk(3))


@case(integers(6, 2, low=0, high=3, dtype=torch.int32))
def medians(x):
    return *x.median(0, keepdim=True), x.median()
