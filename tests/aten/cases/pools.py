import torch
from torch.nn import functional as F

from tests.aten.authoring import case, floats, integers


def with_ties_and_nan():
    values = torch.tensor([-torch.inf] * 6 + [0, 1, 1, 2, 2, torch.nan])
    return values[torch.randint(12, (2, 6, 7))]


@case(floats(2, 2, 6, 7), floats(1, 2, 4, 5, 3), floats(1, 2, 5, 6, dtype=torch.float16))
def averages(image, volume, halves):
    return (
        F.avg_pool2d(image, 3, 2, 1, ceil_mode=True),
        F.avg_pool2d(halves, (2, 3), divisor_override=5),
        F.avg_pool3d(volume, (3, 2, 2), 2, (1, 1, 0), ceil_mode=True, count_include_pad=False),
        F.adaptive_avg_pool2d(image, (3, 4)),
        F.adaptive_avg_pool3d(volume, (3, 1, 4)),
    )


@case(with_ties_and_nan, floats(1, 2, 4, 5, 3), integers(1, 4, 4))
def maxima(image, volume, whole):
    return (
        *F.max_pool2d(image, (3, 2), 2, 1, (1, 2), ceil_mode=True, return_indices=True),
        *F.adaptive_max_pool3d(volume, (3, 1, 3), return_indices=True),
        F.adaptive_max_pool2d(image, (3, 4)),
        F.max_pool3d(volume, 2, padding=(1, 0, 0), ceil_mode=True),
        F.max_pool2d(whole, 2),
    )


@case(floats(1, 2, 3, 3), floats(1, 2, 5, 6))
def gradients(gradient, x):
    settings = [3, 3], [2, 2], [1, 1], [1, 1], False
    _, indices = torch.ops.aten.max_pool2d_with_indices(x, *settings)
    return torch.ops.aten.max_pool2d_with_indices_backward(gradient, x, *settings, indices)


@case(floats(1, 1, 2, 2), refused="a window lies wholly in the padding")
def window_without_elements(x):
    return F.max_pool2d(x, 2, padding=1, dilation=3)
