import torch
from torch import float64, inf, nan, stack, tensor
from torch.nn import functional as F

from tests.aten.authoring import booleans, case, floats, integers


def precise(*shape):
    """No fp32 is near enough for a tolerance of 0."""
    return lambda: torch.randn(shape, dtype=float64) * 10.0 ** torch.randint(-200, 200, shape).double()


@case(precise(3, 4), integers(2, low=0, high=3), booleans(4), tolerance=0)
def moved(x, rows, mask):
    return (
        x,
        torch.cat([x.t().flip(0)[1:], tensor([[0.1, 1e300, -1e-300]], dtype=float64)]),
        stack([x[rows], F.embedding(rows, x), x[::2].masked_fill(mask, 0.1), torch.where(mask, x[1:], x[0])]),
        F.pad(x.index_put([rows[:1]], x[1]), (1, 0), value=0.3),
        x[0, 0],
    )


TIES = [1 + 2**-24, 1 + 2**-24 + 2**-52, 1 + 3 * 2**-24, 2 - 2**-24, 2.0**128 - 2.0**103, 2.0**128 - 2.0**104]
LIMITS = [0.0, 0.1, 2**-126, 2**-126 - 2**-160, 1e-300, 1e-320, 2.0**128, 1e300, inf, nan]


@case(
    tensor(TIES + LIMITS, dtype=float64) * tensor([[1], [-1]]),
    tensor([0.0, -0.0, 0.1, -1 - 2**-23, 2**-126, 3.4e38, inf, -inf, nan]),
    tolerance=0,
)
def conversions(double, single):
    return double.float(), 1 / double.float()[:, 6], single.double(), single.half().double()


@case(floats(3, 4), integers(2, low=0, high=3))
def narrowed(x, rows):
    means = x.mean(1, dtype=float64)
    return means, means > 0, means.long(), means.index_put([rows], means[:2], accumulate=True)


@case(floats(1, 2, 4, 4, dtype=float64), floats(2, 2, 3, 3, dtype=float64), integers(4))
def every_family(x, weight, whole):
    matrix = x[0, 0]
    return (
        stack([x * 0.1 + whole, x.sigmoid(), F.gelu(x), x.clamp(-1, 0.5), x // 0.3, x.pow(2), -x.abs()]),
        stack(
            [
                x.softmax(1),
                F.layer_norm(x, [4]),
                x.cumsum(2),
                x.sort().values,
                F.conv2d(x, weight, None, 1, 1),
            ]
        ),
        stack([F.max_pool2d(x, 2), F.avg_pool2d(x, 2), F.interpolate(x, (2, 2), mode="bilinear")]),
        stack([matrix.sum(0), matrix.var(1), matrix.amax(0), (matrix @ matrix)[0]]),
        matrix.argmin(1),
    )


@case(precise(2), tolerance=0)
class kept_as_state(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("last", torch.zeros(2, dtype=float64))

    def forward(self, x):
        old = self.last.clone()
        self.last.copy_(x)
        return old
