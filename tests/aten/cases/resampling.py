import torch
from torch.nn import functional as F

from tests.aten.authoring import case, floats, integers


@case(
    floats(1, 2, 5, 7),
    integers(1, 3, 5, 7, low=0, high=256, dtype=torch.uint8),
    floats(1, 2, 5, 4, dtype=torch.float16),
)
def resized(image, pixels, halves):
    return (
        F.interpolate(pixels, scale_factor=(2.1, 0.6)),
        F.interpolate(image, scale_factor=(1.5, 0.7), mode="bilinear"),
        F.interpolate(halves, (5, 9), mode="bilinear", align_corners=True),
        F.interpolate(image, (7, 3), mode="bilinear", antialias=True),
        F.interpolate(image, (3, 7), mode="bicubic", antialias=True),
        F.interpolate(pixels, (3, 9), mode="bilinear", antialias=True),
    )


@case(floats(2, 3, 4, 5), floats(2, 3, 3, 2), floats(1, 1, 2, 3, 4), floats(1, 1, 3, 3, 3, low=-1, high=1))
def sampled(image, grid, volume, points):
    return (
        F.grid_sample(image, grid, "bilinear", "zeros", align_corners=False),
        F.grid_sample(image, grid, "nearest", "reflection", align_corners=True),
        F.grid_sample(image, grid, "bicubic", "reflection", align_corners=False),
        F.grid_sample(volume, points, "bilinear", "border", align_corners=False),
    )


@case(floats(2, 3, 4), integers(1, 2, 3, 2, 3, low=-(2**62), high=2**62))
def padded(x, whole):
    return (
        F.pad(x, (2, -1, -1, 1), value=-torch.inf),
        F.pad(whole, (1, 0), value=2**40),
        F.pad(x, (3, -1), "reflect"),
        F.pad(x, (1, 2, 2, 0), "reflect"),
        F.pad(whole, (1, 0, 0, 1, 2, 0), "reflect"),
        F.pad(x, (5, 0), "replicate"),
        F.pad(x, (-1, 2, 1, 1), "replicate"),
        F.pad(whole, (0, 1, 1, 0, 0, 2), "replicate"),
    )
