import torch
from torch import tensor as t

from tests.aten.authoring import booleans, call, case, floats, integers

aten = torch.ops.aten
WORD = 2**32


def below(size, *shape, dtype=torch.int64):
    return integers(*shape, low=0, high=size, dtype=dtype)


@case(
    calls=[
        call(t([[0, 4], [2, 2]])),
        call(t([[1, 5], [0, 0]]), fails="an index is outside [0, 4]"),
        call(t([[1, 3], [-1, 0]]), fails="aten::embedding"),
        call(t([[1, 3], [0, WORD + 1]]), fails="outside [0, 4]"),
        call(t([[1, 3], [0, -(2**63)]]), fails="outside [0, 4]"),
        call(t([[3, 1], [4, 0]])),
    ]
)
class embedding(torch.nn.Embedding):
    def __init__(self):
        super().__init__(5, 8, padding_idx=2)


@case(floats(3, 4, 2), below(3, 5), below(2, 2, 3, 2), below(2, dtype=torch.int32))
def selections(x, index, block, single):
    return (
        x.index_select(0, index),
        x.index_select(-2, index),
        x.index_select(2, single),
        x[0, 0, 0].index_select(0, index[:1] * 0),
        x.gather(0, block),
        x.gather(-1, block),
        x[0, 0].gather(0, single.long()),
    )


@case(integers(3, 4, 3, 2), integers(2, 1, low=-3, high=3), integers(3, low=-3, high=3, dtype=torch.int32))
def advanced(x, a, b):
    return x[a], x[:, :, b], x[:, a, b], x[a, :, b], x[:, a, :, b % 2], x[b, b, a], x[t([2, 0]), t([-1, 1])]


@case(
    calls=[
        call(floats(3, 4), t([-3, 2]), t([3, -4]), t([[0, 2]])),
        call(floats(3, 4), t([-4, 2]), t([3, 0]), t([[0, 2]]), fails="outside [-3, 2]"),
        call(floats(3, 4), t([0, 0]), t([4, 0]), t([[0, 2]]), fails="outside [-4, 3]"),
        call(floats(3, 4), t([0, 0]), t([1 - WORD, 0]), t([[0, 2]]), fails="outside [-4, 3]"),
        call(floats(3, 4), t([0, 0]), t([0, 0]), t([[0, -1]]), fails="outside [0, 2]"),
    ]
)
def reads_out_of_range(x, rows, columns, block):
    return x[rows, columns], x.gather(0, block)


@case(
    calls=[
        call(floats(3, 4), t([-3, 2]), t([[0, 3]])),
        call(floats(3, 4), t([3, 2]), t([[0, 3]]), fails="outside [-3, 2]"),
        call(floats(3, 4), t([WORD, 2]), t([[0, 3]]), fails="outside [-3, 2]"),
        call(floats(3, 4), t([0, 2]), t([[-1, 3]]), fails="outside [0, 3]"),
    ]
)
def writes_out_of_range(x, rows, block):
    return x.index_put((rows,), t(1.0)), x.scatter_add(1, block, x)


@case(floats(3, 4, 3), integers(2, 1, low=-3, high=3), integers(4, low=-3, high=3), floats(2, 4, 4))
def puts(x, a, b, values):
    return (
        x.index_put((b,), values[0, :, :1]),
        aten.index_put(x, [None, b[:1]], values[0, 0, :3]),
        aten.index_put(x, [a, None, b], values),
        aten.index_put(x, [None, a, b], values[0, 0], accumulate=True),
        x.index_put((b[:0],), values[0, 0, 0]),
    )


@case(floats(3, 4), booleans(3, 4), booleans(4), floats(13))
def masks(x, mask, columns, values):
    return (
        x.index_put((mask,), values[0]),
        aten.index_put(x, [None, columns], values[:3, None], accumulate=True),
        x.masked_scatter(mask, values),
        x.masked_scatter(columns, values),
    )


@case(
    calls=[
        call(floats(4, 2), t([True, False, False, True]), floats(2, 2), t([1, 0])),
        call(floats(4, 2), t([False, True, True, False]), floats(2, 2), t([-1, 1])),
        call(floats(4, 2), t([True] * 4), floats(2, 2), t([1, 0]), fails="does not select 2"),
    ]
)
def counted_masks(x, mask, values, columns):
    return x.index_put((mask,), values), x.index_put((mask, columns), values[0], accumulate=True)


@case(
    calls=[
        call(floats(4), t([True, False, False, True]), floats(2)),
        call(floats(4), t([True, True, False, True]), floats(2), fails="more than the source's 2 elements"),
    ]
)
def short_source(x, mask, source):
    return x.masked_scatter(mask, source)


@case(floats(3, 4), below(3, 5, 3), floats(6, 4))
def scatters(x, index, source):
    return (
        x.scatter(0, index, source),
        x.scatter(-1, index[:2], 7),
        x.scatter_add(0, index, source),
    )


@case(integers(4), below(3, 4), integers(4, low=-9, high=3))
def reducing_scatters(x, index, source):
    forms = ("mean", True), ("amax", False)
    return [x.scatter_reduce(0, index, source, name, include_self=itself) for name, itself in forms]


@case(integers(40), below(40, 2100, dtype=torch.uint8))
def many_repeats(x, index):
    return x.scatter(0, index.long(), torch.arange(2100) * WORD)


@case(
    calls=[
        call(floats(1, 2, 3, 8), t([0, 1, 2]), t([3])),
        call(floats(1, 2, 3, 8), t([4, 5, 4]), t([-5])),
    ],
    backend_options={"run_reinplace_pass": True},
)
class cache(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("keys", torch.zeros(1, 2, 6, 8))
        self.register_buffer("values", torch.zeros(1, 2, 6, 8))

    def forward(self, x, positions, position):
        self.keys[:, :, positions] = x
        self.values[:, :, position] = x[:, :, :1]
        self.values[:, :, 4:] = x[:, :, 1:]
        return self.keys + self.values


@case(t([7]), t([3]), floats(1, 2, 1, 8))
class one_token(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(9, 8)
        self.register_buffer("keys", torch.zeros(1, 2, 16, 8))

    def forward(self, token, position, key):
        self.keys[:, :, position] = key
        return self.table(token) + self.keys[0, 1, 3]


@case(
    calls=[
        call(floats(6, 3), below(6, 11), t([0, 2, 2, 11]), floats(11)),
        call(floats(6, 3), below(6, 11), t([0, 0, 9, 10]), floats(11)),
        call(floats(6, 3), below(6, 11), t([1, 2, 2, 9]), floats(11), fails="the offsets must rise from 0"),
        call(floats(6, 3), below(6, 11), t([0, 3, 2, 9]), floats(11), fails="the offsets must rise from 0"),
        call(floats(6, 3), below(6, 11), t([0, 2, 2, 12]), floats(11), fails="to at most 11"),
        call(floats(6, 3), torch.arange(11), t([0, 2, 2, 9]), floats(11), fails="outside [0, 5]"),
    ]
)
def bags(table, indices, offsets, weights):
    def bag(mode, weights=None, padding=-1):
        return aten._embedding_bag(table, indices, offsets, False, mode, False, weights, False, padding)

    means = aten._embedding_bag_forward_only(table, indices, offsets, mode=1, include_last_offset=True)
    return bag(0, weights)[0], means[0], bag(2, padding=2)[0]


@case(
    calls=[
        call(t([2, 0, 3])),
        call(t([0, 5, 0])),
        call(t([2, 0, 2]), fails="the repeats must add up to 5"),
        call(t([6, -1, 0]), fails="none may be negative"),
    ]
)
def repeats(counts):
    return torch.repeat_interleave(counts, output_size=5)


@case(floats(4), refused="shapes that depend on data")
def mask_as_index(x):
    return x[x > 0]
