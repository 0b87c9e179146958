"""Programs for the tests of sequences in the server and the commands."""

import torch
from torch import nn

from tests.aten.authoring import call, case, floats


@case(calls=[*[call(floats(2))] * 3, call(floats(2), fails="out of range")])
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
