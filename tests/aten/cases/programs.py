"""Whole programs: how arguments, views, delegates, state and methods fit together, and what is refused."""

import torch
from executorch.exir.passes import MemoryPlanningPass
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from torch import nn
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan

from tests.aten.authoring import call, case, floats, integers

UNPLANNED = MemoryPlanningPass(alloc_graph_input=False, alloc_graph_output=False)


def channels_last(*shape):
    return lambda: floats(*shape)().contiguous(memory_format=torch.channels_last)


def xnnpack():
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner

    return XnnpackPartitioner()


def vgf_without_ignored_operands():
    from executorch.backends.arm.vgf import VgfCompileSpec, VgfPartitioner
    from executorch.exir.backend.operator_support import DontPartition
    from executorch.exir.dialects._ops import ops

    kept_out = DontPartition(ops.edge.aten.copy.default, ops.edge.aten.full_like.default)
    return VgfPartitioner(VgfCompileSpec(), additional_checks=[kept_out])


@case(floats(2, 3), floats(2, 3), delegate=True)
def reordered(a, b):
    return b.relu() - a, a * 2


@case(floats(2, 3), floats(2, 3), delegate=True)
def repeated(a, b):
    total = a + b
    return total, b, total


@case(floats(2, 4), floats(2, 3), floats(3, 4), floats(2, 4), delegate=True)
def dropped_inputs(a, b, c, d):
    return torch.addmm(a, b, c, alpha=0) - d


@case(floats(2, 3), floats(3, 2), floats(2, 3), delegate=True)
def operand_ignored_for_its_shape(a, b, c):
    """The call passes `a` first, though the delegate has no input for it."""
    return torch.ones_like(a), b * 2, c.relu()


@case(floats(2, 3), floats(2, 3), delegate=True, refused="the file does not say which")
def ignored_operand_unknown(a, b):
    return torch.ones_like(a) + b


@case(floats(2, 3), floats(2, 3), lowering_options={"partitioner": [vgf_without_ignored_operands()]})
def ignored_operand_kept_out(a, b):
    total = torch.ones_like(a) + b
    return a.copy_(total) * 2


@case(calls=[call(floats(2, 3), integers(2, low=0, high=2))] * 3, delegate=True)
class overwritten_state(nn.Module):
    """The delegate is passed the old frame and the new one, and has an input only for the new."""

    def __init__(self):
        super().__init__()
        self.register_buffer("frame", torch.zeros(2, 3))

    def forward(self, x, rows):
        old = self.frame[rows]
        self.frame.copy_(x)
        self.frame[0] = old[0]
        return old, self.frame * 2


@case(
    calls=[call(floats(3, 1), integers(3, low=0, high=3), torch.tensor([at])) for at in range(4)],
    delegate=True,
)
class reordered_cache(nn.Module):
    """As in beam search. An operator changes the copy again before it is written back."""

    def __init__(self):
        super().__init__()
        self.register_buffer("cache", torch.zeros(3, 4))

    def forward(self, x, beams, position):
        self.cache.copy_(self.cache.index_select(0, beams))
        self.cache.index_copy_(1, position, x)
        return self.cache * 2


@case(floats(3), floats(3), delegate=True)
def overwritten_argument(x, y):
    return x.copy_(y) * 2


@case(channels_last(1, 3, 4, 5), delegate=True, tolerance=1e-4)
class channels_last_convolution(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution = nn.Conv2d(3, 2, 3, padding=1)

    def forward(self, x):
        return self.convolution(x)


@case(channels_last(1, 3, 2, 4), delegate=True)
class channels_last_constant(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("offsets", integers(1, 3, 2, 4)().contiguous(memory_format=torch.channels_last))

    def forward(self, x):
        y = x.relu()
        return y, y.to(torch.int64) + self.offsets, y.argmax(1)


@case(
    calls=[
        call(integers(1, 4, low=0), floats(1, 4, 1)),
        call(torch.tensor([[0, 10, 1, 2]]), floats(1, 4, 1), fails="an index is outside [0, 9]"),
        call(integers(1, 4, low=0), floats(1, 4, 1)),
    ],
    delegate=True,
)
class classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(10, 8), nn.Linear(8, 3)

    def forward(self, tokens, weights):
        logits = self.head((self.embedding(tokens) * weights).sum(1))
        return logits, logits.argmax(-1)


@case(integers(2, 6), decompose=True)
def views_at_reused_addresses(x):
    """Every tensor has one size, so the planner keeps writing where earlier views were."""
    for shape in (3, 4), (12,), (4, 3), (2, 2, 3), (6, 2):
        x = x.view(shape) + torch.arange(shape[-1])
    return x.view(12) + 1, x


@case(integers(2, 6), decompose=True, backend_options={"memory_planning_pass": UNPLANNED})
def unplanned_edges(x):
    return (x.view(3, 4) + 1).view(4, 3) + 2


@case(integers(4), integers(4))
def changed_argument(x, y):
    x.add_(y)
    return x + 1


@case(calls=[call(floats(3), 2, 0.1, True), call(floats(3), 3, 0.1, True, fails="argument 1 must be 2")])
def numbers_as_arguments(x, count, scale, flag):
    return x * count + scale if flag else x, 7, 0.3


@case(floats(1, 4, 4, 4), floats(1, 3, 3, 2, low=-1, high=1), delegate=True, tolerance=2e-2)
def shader_between_operators(image, grid):
    """With 4 channels the delegate uses a texture unit, whose weights have only 8 bits."""
    shifted = image + image.argmax(1, keepdim=True)
    sampled = nn.functional.grid_sample(shifted, grid, align_corners=False)
    return sampled + shifted.argmax(), shifted


@case(calls=[call(floats(1, 4))] * 3, delegate=True)
class running_total(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(1, 4))

    def forward(self, x):
        self.total.add_(x)
        return self.total * 2


@case(
    calls=[call(integers(2))] * 3,
    decompose=True,
    backend_options={"passes": [InitializedMutableBufferPass(["first", "second"])]},
)
class swapped_state(nn.Module):
    """It starts from values in the file, and first reads its state through a view."""

    def __init__(self):
        super().__init__()
        self.register_buffer("first", torch.tensor([[1, 2]]))
        self.register_buffer("second", torch.tensor([[2**40, -5]]))

    def forward(self, x):
        result, old = self.first.view(2) + x, self.first.clone()
        self.first.copy_(self.second.clone())
        self.second.copy_(old)
        return result, old


class _Decoder(nn.Module):
    """One attention head over a cache of 8 positions."""

    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(10, 8), nn.Linear(8, 10)
        self.register_buffer("cache", torch.zeros(1, 8, 8))

    def forward(self, tokens, positions):
        x = self.embedding(tokens)
        self.cache[:, positions] = x.tanh()
        return self.head((x[:, -1:] @ self.cache.transpose(1, 2)).softmax(-1) @ self.cache)

    prefill = decode = forward


def token(position, **options):
    return call(integers(1, 1, low=0), torch.tensor([position]), **options)


@case(
    calls=[token(0), token(1), token(2), token(3)],
    delegate=True,
    lowering_options={"constant_methods": {"get_max_seq_len": 8, "get_eos_ids": [2, 9], "get_name": "toy"}},
)
class decoder(_Decoder):
    pass


@case(calls=[token(0), token(1), token(2)], delegate=True, backend_options={"run_reinplace_pass": True})
class decoder_in_place(_Decoder):
    pass


@case(
    calls=[
        call(integers(1, 3, low=0), torch.arange(3), method="prefill"),
        token(3, method="decode"),
        token(4, method="decode"),
    ],
    delegate=True,
)
class prefill_and_decode(_Decoder):
    pass


@case(
    calls=[
        token(0, method="prefill"),
        token(1, method="prefill"),
        token(8, method="decode", fails="an index is outside"),
    ],
    backend_options={"memory_planning_pass": MemoryPlanningPass(), "emit_mutable_buffer_names": False},
    delegate=True,
)
class unshared_state(_Decoder):
    pass


@case(floats(3), refused="control flow")
def control_flow(x):
    return torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (x,))


@case(floats(3, 2), refused="control flow", decompose=True)
def mapped(x):
    return map_rows(lambda row: row.sin(), x) + 1


@case(floats(2), floats(3, 2), refused="control flow", decompose=True)
def scanned(start, x):
    total, products = scan(lambda total, row: (total + row, total * row), start, x)
    return total, products, products + 1


@case(floats(3, 2), refused="control flow", decompose=True)
def mapped_and_data_dependent(x):
    return map_rows(lambda row: row.sin(), x).nonzero()


@case(floats(3), refused="shapes that depend on data")
def data_dependent_shape(x):
    return x.nonzero()


@case(
    floats(3, 2),
    refused="dynamic shapes",
    export_options={"dynamic_shapes": [({0: torch.export.Dim("rows", max=8)},)]},
)
def dynamic_argument(x):
    return x.argmax(1)


@case(floats(3), refused="XnnpackBackend", lowering_options={"partitioner": [xnnpack()]})
def other_back_end(x):
    return x + x


@case(integers(3, low=0), refused=".ptd", backend_options={"external_constants": True})
class external_weights(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(10, 4)

    def forward(self, tokens):
        return self.embedding(tokens)


@case(floats(3, 3), refused="complex numbers", keep=[torch.ops.aten.linalg_matrix_exp.default])
def several_refusals(x):
    return torch.linalg.matrix_exp(x), torch.rand(3), torch.view_as_real(torch.complex(x, x).tanh())
