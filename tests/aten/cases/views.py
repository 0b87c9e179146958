import torch
from torch.nn import functional as F

from tests.aten.authoring import booleans, case, floats, integers

aten = torch.ops.aten


@case(floats(2, 1, 3, 4), backend_options={"remove_view_copy": False})
def axes(x):
    return (
        x.view(4, -1),
        x.permute(-1, 0, 2, 1),
        x.transpose(0, -2),
        x[0, 0].t(),
        x.squeeze(1),
        x.squeeze(0),
        x.squeeze((0, -3)),
        x.unsqueeze(-1),
        aten.alias_copy(x),
        aten.detach_copy(x),
        aten.lift_fresh_copy(x),
    )


@case(floats(), backend_options={"remove_view_copy": False})
def rank_zero(x):
    return (
        x.view(1, 1).squeeze((0, 1)),
        x.squeeze(-1),
        x.transpose(0, -1),
        x.t(),
        x.expand(2, 2),
        x.repeat(3),
        x.flip(0),
        x.roll(1),
        x.unfold(0, 1, 1),
        torch.stack([x, x]),
    )


@case(integers(3, 7, 2, low=-(2**62), high=2**62))
def parts(x):
    return (
        x.select(-2, -3),
        x[:, 1:-1:2],
        x[:, -100:100:3],
        x[:, ::9],
        x[:, 5:2].sum(1),
        aten.narrow_copy(x, 1, -3, 2),
        *aten.split_copy(x, 3, 1),
        *x.split([2, 0, 1])[::2],
        *aten.unbind_copy(x, -1),
    )


@case(floats(2, 3), integers(1, 3), booleans(2, 1))
def joins(x, whole, flags):
    return (
        torch.cat([x, whole, x[:0], x[0, :0]]),
        torch.cat([flags, whole.expand(2, -1)], -1),
        torch.cat([flags] * 20, 1),
        torch.stack([x, whole.expand(2, 3)], -1),
        flags.expand(2, -1, 3),
        x.repeat(2, 1, 2),
    )


@case(floats(2, 3, 4, dtype=torch.float16))
def orders(x):
    return x.flip(0, -1), x.roll(5), x.roll((1, -5, 4), (0, 2, 1)), x.roll(3, 1)


@case(floats(3, 4, 5))
def strides(x):
    return (
        x.diagonal(),
        x.diagonal(2, -1, 0),
        x.diagonal(-1, 2, 1),
        x.as_strided((3, 2, 4), (7, 0, 2), 5),
        x.as_strided((), ()),
        x.unfold(-1, 2, 1),
        x.unfold(1, 2, 3),
        x + torch.arange(14.0).unfold(0, 5, 3),
    )


@case(floats(2, 8, 2, 3))
def pixels(x):
    return F.pixel_shuffle(x, 2), F.pixel_unshuffle(x.transpose(1, 3), 2)


@case(floats(2, 3, 4), keep=[aten.triu.default])
def triangles(x):
    return x.tril(), (x / 0).tril(-1), x.tril(2**40), x.triu(1)


@case(floats(3, 7), floats(3, 3), integers(7))
def replaced_parts(x, block, row):
    return (
        x.select_scatter(row, 0, -2),
        x.select_scatter(block[0], -1, 0),
        x.slice_scatter(block, 1, 2, -2),
        x.slice_scatter(block, -1, 1, 100, 2),
        x.slice_scatter(block, 1, None, None, 3),
        x.slice_scatter(block[:, :0], 1, 4, 2),
    )
