"""Programs for the tests of sequences in the runtime, the server and the commands."""

import torch
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from torch import nn

from tests.aten.authoring import call, case, floats, integers


@case(calls=[*[call(floats(2))] * 3, call(floats(2), fails="an index is outside")])
class three_calls(nn.Module):
    """It keeps its own position in its cache, so a sequence runs out after three calls."""

    def __init__(self):
        super().__init__()
        self.register_buffer("position", torch.zeros(1, dtype=torch.int64))
        self.register_buffer("cache", torch.zeros(3, 2))

    def forward(self, x):
        self.cache[self.position] = x
        self.position.add_(1)
        return self.cache + 1


@case(
    calls=[
        call(integers(1), torch.tensor([2])),
        call(integers(1), torch.tensor([-1])),
        call(method="read"),
        call(integers(4), method="load"),
        call(integers(1), torch.tensor([2])),
    ],
    backend_options={"passes": [InitializedMutableBufferPass(["cells"])]},
)
class tally(nn.Module):
    """Every call leaves a trace in its integers. One method has no arguments, and one no results."""

    def __init__(self):
        super().__init__()
        self.register_buffer("cells", torch.tensor([10, 20, 30, 40]))

    def forward(self, amount, position):
        self.cells[position] = self.cells[position] + amount
        return self.cells * 1

    def read(self):
        return self.cells * 1

    def load(self, values):
        self.cells.copy_(values)


@case(floats(2), floats(0, 3), refused="argument 1 has no elements")
def empty_argument(x, nothing):
    return torch.cat([x, nothing.flatten()])


ANY_ROWS = {"dynamic_shapes": [({0: torch.export.Dim("rows", max=8)},) * 2]}


@case(floats(3, 2), floats(3, 2), delegate=True, export_options=ANY_ROWS)
def dynamic_delegate(a, b):
    return b - a


@case(floats(3, 2), floats(3, 2), delegate=True, export_options=ANY_ROWS, refused="dynamic shapes")
def dynamic_and_repeated(a, b):
    difference = b - a
    return difference, difference
