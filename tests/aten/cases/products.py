import torch
from torch.nn import functional as F

from tests.aten.authoring import case, floats, integers

aten = torch.ops.aten


@case(floats(3, 5), floats(5, 4), floats(4), floats(2, 3, 5), keep=[aten.linear.default])
def matrices(a, b, bias, stack):
    return (
        torch.addmm(bias, a, b, beta=0.5, alpha=-2),
        torch.addmm(bias * torch.inf, a, b, beta=0),
        torch.bmm(stack, stack.transpose(1, 2)),
        F.linear(stack, b.T, bias),
        torch.mm(a[:, :0], b[:0]),
    )


@case(floats(9, 16, dtype=torch.float16), floats(16, 8, dtype=torch.float16), floats(8, dtype=torch.float16))
def half_matrices(a, b, bias):
    return torch.addmm(bias, a, b)


@case(integers(2, 3, low=-(2**31), high=2**31), integers(3, 4, low=-(2**29), high=2**29))
def integer_matrices(a, b):
    return torch.mm(a, b), torch.addmm(b[0].int(), a.int(), b.int(), alpha=3)


@case(floats(2, 3, 4), floats(1, 2, 4))
def distances(a, b):
    b = torch.cat([b, a[:1, :1]], 1)
    return *(torch.cdist(a, b, p) for p in (0, 1.5, 2, torch.inf)), F.pdist(a[0].T, 1)
