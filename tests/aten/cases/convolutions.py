import torch
from torch import nn
from torch.nn import functional as F

from tests.aten.authoring import case, floats, integers


class Layers(nn.ModuleList):
    def forward(self, line, image, volume):
        return [layer((line, image, volume)[len(layer.kernel_size) - 1]) for layer in self]


@case(floats(2, 4, 8), floats(2, 4, 5, 6), floats(1, 4, 3, 4, 4))
class Plain(Layers):
    def __init__(self):
        layers = [
            nn.Conv1d(4, 8, 3, stride=2, groups=4),
            nn.Conv2d(4, 6, (3, 2), stride=(2, 3), padding=(2, 0), dilation=(2, 1), groups=2),
            nn.Conv3d(4, 2, 2, padding=(1, 0, 0), bias=False),
        ]
        super().__init__(layers)


@case(floats(2, 4, 4), floats(1, 4, 3, 2), floats(1, 4, 2, 2, 3))
class Transposed(Layers):
    def __init__(self):
        layers = [
            nn.ConvTranspose1d(4, 2, 5, stride=3, padding=4, output_padding=2),
            nn.ConvTranspose1d(4, 4, 3, stride=2, dilation=2, output_padding=1, groups=4),
            nn.ConvTranspose2d(4, 6, 2, stride=(1, 3), padding=(1, 0), dilation=(2, 1), groups=2),
            nn.ConvTranspose3d(4, 2, (2, 1, 4), stride=2, padding=(0, 0, 1), bias=False),
        ]
        super().__init__(layers)


@case(floats(2, 8, 4, 3, dtype=torch.float16), floats(16, 4, 2, 2, dtype=torch.float16))
def half_groups(x, weight):
    return F.conv2d(x, weight, padding=1, groups=2)


@case(integers(2, 4, 6, low=-(2**40), high=2**40), integers(6, 2, 2), integers(6))
def integer_groups(x, weight, bias):
    return F.conv1d(x, weight, bias, stride=2, padding=1, groups=2)


@case(floats(2, 6, 3), floats(2, 4, 6), floats(6, 2, 3))
def gradients(gradient, x, weight):
    settings = [2], [1], [1], False, [0], 2
    return torch.ops.aten.convolution_backward(gradient, x, weight, [6], *settings, [True] * 3)
