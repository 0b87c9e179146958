import torch
from torch import inf, nan, stack, tensor

from tests.aten.authoring import case, floats, integers

aten = torch.ops.aten


@case(floats(2, 3), integers())
def filled(x, value):
    return (
        stack([torch.zeros(2, 3), torch.ones(2, 3), torch.full((2, 3), -inf), torch.full_like(x, 0.1)]) + x,
        stack([aten.fill.Scalar(x, 3), aten.fill.Tensor(x, value), torch.empty(2, 3).copy_(value)]),
        torch.full((2,), 2**62 + 1) + torch.scalar_tensor(2.9, dtype=torch.int64),
        torch.full_like(x, 2, dtype=torch.bool),
    )


@case(integers(), tolerance=1e-7, keep=[aten.linspace.default, aten.eye.default, aten.eye.m])
def ranges(start):
    return (
        torch.cat([torch.arange(5), torch.arange(9, -4, -3), torch.arange(3, 3)]) + start,
        torch.arange(2**60, 2**60 + 4, 2),
        torch.cat([torch.arange(-1, 2, 0.3), torch.linspace(3, -1, 5)]),
        torch.cat([torch.eye(3), torch.eye(2, 3)]),
        torch.arange(4, dtype=torch.float16),
    )


@case(
    tensor([0.0, -0.0, 0.9, -0.9, 1.5, -2.5, 127.9, 300.2, -129.0, 70000.0, 1e9]),
    tensor([nan, inf, 1e-30, 65520.0, 1.00390625, 2.0**62]),
    tensor([0, -1, 255, 256, 2**31, 2**32, 2**53 + 2**29 + 1, -(2**63)]),
    tolerance=0,
)
def conversions(x, extreme, whole):
    narrow = torch.uint8, torch.int8, torch.int16, torch.int32
    return (
        stack([x.long(), *(x.to(dtype).long() for dtype in (*narrow, torch.bool))]),
        stack([extreme.to(dtype).float() for dtype in (torch.float16, torch.bfloat16, torch.bool)]),
        stack([whole.to(dtype).float() for dtype in (*narrow, torch.bool, torch.float32, torch.bfloat16)]),
        extreme[2:].long(),
    )


@case(floats(1, 2, 2, 3), integers(3))
def copies(x, row):
    moved = x.contiguous(memory_format=torch.channels_last)
    kept, mask = aten.native_dropout(x, 0.5, False)
    return moved.clone().contiguous() + kept, aten.copy(x, row), mask


@case(floats(3), tolerance=0)
class double_constants(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("table", tensor([0.1, 2.0**40 + 1, -2.7], dtype=torch.float64))

    def forward(self, x):
        scaled = self.table * 3 + torch.arange(3, dtype=torch.float64) / 7
        return x * tensor(0.1, dtype=torch.float64) + scaled.float(), self.table.long()


@case(floats(3), refused="random")
def noise(x):
    return x + torch.rand(3)


@case(floats(3), refused="random")
def dropout_in_training(x):
    return aten.native_dropout(x, 0.5, True)[0]
