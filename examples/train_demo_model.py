"""Trains the digit classifier of `vgf-serve demo`, quantises it to int8, and converts it to a VGF.

    pip install torch scikit-learn ai-ml-sdk-model-converter==0.11.0
    python examples/train_demo_model.py server/vgfserve/cli/demo_model

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits", by E. Alpaydin and C. Kaynak,
from the UCI Machine Learning Repository (CC BY 4.0): 8x8 images with pixel values from 0 to 16.
"""

import argparse
import math
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn

HELD_OUT = 360
SAMPLES = 100
INPUT_SCALE = 1 / 16


@dataclass
class Layer:
    """An int8 convolution, then a rescaling of each channel by multiplier / 2**shift."""

    weight: np.ndarray  # [out, height, width, in]
    bias: np.ndarray
    multiplier: np.ndarray
    shift: np.ndarray
    stride: int
    padding: tuple[int, int]  # before and after, on both axes
    relu: bool


def make_network() -> nn.Sequential:
    return nn.Sequential(
        nn.Sequential(nn.ZeroPad2d(1), nn.Conv2d(1, 32, 3), nn.ReLU()),
        nn.Sequential(nn.ZeroPad2d((0, 1, 0, 1)), nn.Conv2d(32, 64, 3, stride=2), nn.ReLU()),
        nn.Sequential(nn.ZeroPad2d(0), nn.Conv2d(64, 10, 4), nn.Identity()),
    )


def train(network: nn.Sequential, images: torch.Tensor, labels: torch.Tensor) -> None:
    optimizer = torch.optim.AdamW(network.parameters(), lr=3e-3)
    for _ in range(40):
        for batch in torch.randperm(len(images)).split(64):
            noisy = images[batch] + 0.15 * torch.randn_like(images[batch])
            loss = nn.functional.cross_entropy(network(noisy).flatten(1), labels[batch], label_smoothing=0.1)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()


@torch.no_grad()
def quantize(network: nn.Sequential, activations: torch.Tensor) -> list[Layer]:
    """Symmetric, with a scale for each output channel's weights and one for each activation."""
    layers, input_scale = [], INPUT_SCALE
    for block in network:
        pad, convolution, activation = block
        activations = block(activations)
        output_scale = activations.abs().max().item() / 127
        weight = convolution.weight.permute(0, 2, 3, 1).double().numpy()
        weight_scale = np.abs(weight).max(axis=(1, 2, 3)) / 127
        fraction, exponent = np.frexp(input_scale * weight_scale / output_scale)
        layers.append(
            Layer(
                weight=np.rint(weight / weight_scale[:, None, None, None]).astype(np.int8),
                bias=np.rint(convolution.bias.numpy() / (input_scale * weight_scale)).astype(np.int32),
                multiplier=(fraction * 2**31).astype(np.int32),
                shift=(31 - exponent).astype(np.int8),
                stride=convolution.stride[0],
                padding=pad.padding[:2],
                relu=isinstance(activation, nn.ReLU),
            )
        )
        input_scale = output_scale
    return layers


def run(layers: list[Layer], images: np.ndarray) -> np.ndarray:
    """The exact scores, by TOSA's integer arithmetic."""
    x = images[..., None].astype(np.int64)
    for layer in layers:
        x = np.pad(x, [(0, 0), layer.padding, layer.padding, (0, 0)])
        windows = np.lib.stride_tricks.sliding_window_view(x, layer.weight.shape[1:3], axis=(1, 2))
        windows = windows[:, :: layer.stride, :: layer.stride]
        x = np.einsum("nyxchw,ohwc->nyxo", windows, layer.weight) + layer.bias
        shift = layer.shift.astype(np.int64)
        x = np.clip((x * layer.multiplier + (1 << (shift - 1))) >> shift, 0 if layer.relu else -128, 127)
    return x.reshape(len(images), -1).astype(np.int8)


def to_mlir(layers: list[Layer]) -> str:
    lines: list[str] = []

    def tensor(shape: tuple[int, ...], bits: int) -> str:
        return f"tensor<{'x'.join(map(str, shape))}xi{bits}>"

    def emit(name: str, operands: list[tuple[str, str]], kind: str, attributes: str = "") -> tuple[str, str]:
        names, kinds = (", ".join(operand[part] for operand in operands) for part in (0, 1))
        lines.append(f'%{len(lines)} = "tosa.{name}"({names}) {{{attributes}}} : ({kinds}) -> {kind}')
        return f"%{len(lines) - 1}", kind

    def constant(array: np.ndarray) -> tuple[str, str]:
        kind = tensor(array.shape, 8 * array.itemsize)
        return emit("const", [], kind, f'values = dense<"0x{array.tobytes().hex()}"> : {kind}')

    size = 8
    x = image = "%image", tensor((1, size, size, 1), 8)
    zero, wide_zero = constant(np.zeros(1, np.int8)), constant(np.zeros(1, np.int32))
    for layer in layers:
        size = (size + sum(layer.padding) - layer.weight.shape[1]) // layer.stride + 1
        shape = (1, size, size, len(layer.weight))
        x = emit(
            "conv2d",
            [x, constant(layer.weight), constant(layer.bias), zero, zero],
            tensor(shape, 32),
            f"pad = array<i64: {', '.join(map(str, layer.padding * 2))}>, dilation = array<i64: 1, 1>, "
            f"stride = array<i64: {layer.stride}, {layer.stride}>, acc_type = i32",
        )
        x = emit(
            "rescale",
            [x, constant(layer.multiplier), constant(layer.shift), wide_zero, zero],
            tensor(shape, 8),
            "scale32 = true, per_channel = true, rounding_mode = #tosa.rounding_mode<SINGLE_ROUND>, "
            "input_unsigned = false, output_unsigned = false",
        )
        if layer.relu:
            x = emit("clamp", [x], x[1], "min_val = 0 : i8, max_val = 127 : i8")
    classes = math.prod(shape)
    flat = emit("const_shape", [], "!tosa.shape<2>", f"values = dense<[1, {classes}]> : tensor<2xindex>")
    scores = emit("reshape", [x, flat], tensor((1, classes), 8))
    names = 'attributes {tf.entry_function = {inputs = "image", outputs = "scores"}}'
    header = f"func.func @main({': '.join(image)}) -> {scores[1]} {names} {{"
    return "\n".join([header, *lines, f"return {' : '.join(scores)}", "}"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help="receives digits.vgf and samples.npz")
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)

    torch.manual_seed(0)
    digits = load_digits()
    images, labels = digits.images.astype(np.int8), digits.target
    training = torch.from_numpy(images[:-HELD_OUT, None]) * INPUT_SCALE
    network = make_network()
    train(network, training, torch.from_numpy(labels[:-HELD_OUT]))
    layers = quantize(network, training)

    images, labels = images[-HELD_OUT:], labels[-HELD_OUT:].astype(np.int8)
    scores = run(layers, images)
    print(f"int8 accuracy on {HELD_OUT} held-out images: {np.mean(scores.argmax(1) == labels):.1%}")
    np.savez_compressed(
        folder / "samples.npz", images=images[:SAMPLES], labels=labels[:SAMPLES], scores=scores[:SAMPLES]
    )
    converter = Path(sys.executable).with_name("model-converter")
    subprocess.run([converter, "--output", folder / "digits.vgf"], input=to_mlir(layers).encode(), check=True)


if __name__ == "__main__":
    main()
