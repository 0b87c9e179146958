import torch

from tests.aten.authoring import case, floats


@case(floats(150), floats(100), tolerance=1e-4)
def spectrogram(sound, window):
    return torch.stft(sound, 100, 50, window=window, return_complex=True)[..., :-1].abs()


@case(floats(2, 3, 5), floats(3, 3, 2))
def filtered(image, response):
    spectrum = torch.fft.rfft2(image, norm="ortho") * torch.view_as_complex(response)
    return torch.fft.irfft2(spectrum, (3, 5)), torch.view_as_real(torch.fft.ifft(spectrum, dim=0))


@case(floats(2, 3, 2), floats(3))
class Rotated(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("turns", torch.randn(3, dtype=torch.complex64))

    def forward(self, pairs, x):
        rotated = torch.complex(x, x * x) - torch.view_as_complex(pairs) * self.turns
        return torch.view_as_real(torch.conj_physical(rotated.sum(0) + 2))


@case(floats(3, 2), refused="aten::exp.out: it does not run on complex numbers")
def other_functions(pairs):
    return torch.view_as_complex(pairs).exp().abs()


@case(floats(3, 2), refused="result 0: tensors of type complex64")
def complex_result(pairs):
    return torch.view_as_complex(pairs)


@case(torch.zeros(1451), refused="a transform of length 1451")
def large_prime_length(x):
    return torch.fft.rfft(x).abs()
