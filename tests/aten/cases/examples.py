"""Tiny models with the signatures and metadata that the scripts in examples/ expect."""

import torch
from torch import nn

from tests.aten.authoring import call, case, integers

METADATA = {"get_max_seq_len": 6, "get_eos_ids": 0}
STEPS = [call(torch.tensor([[token]]), torch.tensor([at])) for at, token in enumerate([1, 2, 7])]


@case(integers(1, 8, low=0), integers(1, 8, low=0, high=2), integers(1, 8, low=0, high=2))
def reranker(tokens, mask, segments):
    """The passage's tokens count in full, the query's a hundredth, and padding takes a tenth off."""
    weights = torch.where(segments == 1, 1.0, 0.01)
    return torch.where(mask == 1, tokens * weights, -0.1).sum(1, keepdim=True)


class Summing(nn.Module):
    """The next token is the sum of all so far, modulo 10."""

    def __init__(self):
        super().__init__()
        self.register_buffer("cache", torch.zeros(6, dtype=torch.int64))

    def forward(self, token, position):
        self.cache[position] = token[0]
        return (torch.arange(10) == self.cache.sum() % 10).float().view(1, 1, 10)


@case(calls=STEPS, lowering_options={"constant_methods": METADATA})
class plain_generator(Summing):
    pass


@case(calls=STEPS, lowering_options={"constant_methods": METADATA | {"get_chat": "3 {prompt} 4"}})
class chat_generator(Summing):
    pass
