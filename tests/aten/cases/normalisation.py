import torch
from torch.nn import functional as F

from tests.aten.authoring import case, floats

aten = torch.ops.aten


@case(floats(2, 4, 3), floats(4), floats(4), floats(4, low=0.5), floats(4, 3))
def norms(x, weight, bias, variance, table):
    return (
        *aten.native_layer_norm(x, [4, 3], table, table, 1e-3),
        *aten.native_group_norm(x, weight, bias, 2, 4, 3, 2, 1e-5),
        *aten._native_batch_norm_legit.no_stats(x, weight, None, True, 0.1, 1e-5),
        F.batch_norm(x, weight, variance, weight, bias),
    )


@case(floats(2, 6, low=-900, high=2000, dtype=torch.float16))
def squares_beyond_half_precision(x):
    return F.layer_norm(x, [6])


def masked_scores():
    scores = floats(3, 4, 2, low=-100, high=100)()
    return torch.where(scores < 0, -torch.inf, scores)


@case(masked_scores, floats(), floats(3, 4, 2))
def softmaxes(masked, number, x):
    return masked.softmax(1), masked.log_softmax(-1), number.softmax(0), F.glu(x, 1)
