"""Make case folders for ResNet-50 in int8 and ViT-Tiny in fp16, with seeded random weights.

    python -m benchmarks.make_cases FOLDER

The graphs have the operators that ExecuTorch exports for these layers. Arm's converter makes the VGF and the
TOSA reference model the expected output, so this needs the `dev` extra.
"""

import argparse
import json
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tests.support.tosa import Graph, Value, convert, reference

_WEIGHT_DEVIATION = 32  # of int8 weights


class Layers(Graph):
    def __init__(self) -> None:
        super().__init__()
        self.random = np.random.default_rng(0)

    def normal(self, shape: Sequence[int], deviation: float, element: str) -> Value:
        values = self.random.normal(0, deviation, shape)
        return self.constant(values.clip(-127, 127) if element == "i8" else values, element)

    def reshape(self, x: Value, *shape: int) -> Value:
        return self.op("reshape", [x, self.shape(shape)], (shape, x.element))

    def transpose(self, x: Value, *perms: int) -> Value:
        return self.op("transpose", [x], ([x.shape[axis] for axis in perms], x.element), perms=perms)

    def reduce(self, name: str, x: Value, axis: int) -> Value:
        return self.op(name, [x], ((*x.shape[:axis], 1, *x.shape[axis + 1 :]), x.element), axis=axis)

    def binary(self, name: str, x: Value, y: Value | float) -> Value:
        other = y if isinstance(y, Value) else self.constant(np.full((1,) * len(x.shape), y), x.element)
        return self.op(name, [x, other, *([self.constant([0], "i8")] if name == "mul" else [])], x.type)

    def convolve(self, x: Value, features: int, size: int, stride: int, pad: int) -> Value:
        """Pads the far edges only as much as the last window needs, since TOSA wants exact strides."""
        is_float = x.element == "f16"
        deviation = 1 / math.sqrt(size * size * x.shape[3]) if is_float else _WEIGHT_DEVIATION
        weights = self.normal((features, size, size, x.shape[3]), deviation, x.element)
        bias = self.normal([features], deviation, "f16" if is_float else "i32")
        zero_points = [self.constant([point], x.element) for point in (0 if is_float else -128, 0)]
        rows, columns = (-(-length // stride) for length in x.shape[1:3])
        far = [(count - 1) * stride + size - pad - x.shape[i] for i, count in ((1, rows), (2, columns))]
        if far[0] < 0:
            shape = (1, x.shape[1] + far[0], x.shape[2] + far[1], x.shape[3])
            x, far = self.op("slice", [x, self.shape([0] * 4), self.shape(shape)], (shape, x.element)), [0, 0]
        return self.op(
            "conv2d",
            [x, weights, bias, *zero_points],
            ((x.shape[0], rows, columns, features), bias.element),
            pad=[pad, far[0], pad, far[1]],
            stride=[stride, stride],
            dilation=[1, 1],
            acc_type="f32" if is_float else "i32",
        )


class ResNet50(Layers):
    """Activations after a ReLU have the zero point -128, so that saturation is the ReLU."""

    def rescale(self, x: Value, scales: np.ndarray, element: str, before: int, after: int) -> Value:
        fractions, exponents = np.frexp(scales)
        operands = [self.constant(fractions * 2**31, "i32"), self.constant(31 - exponents, "i8")]
        operands += [self.constant([before], x.element), self.constant([after], element)]
        return self.op(
            "rescale",
            [x, *operands],
            (x.shape, element),
            scale32=True,
            per_channel=len(scales) > 1,
            rounding_mode="SINGLE_ROUND",
            input_unsigned=False,
            output_unsigned=False,
        )

    def layer(self, x: Value, features: int, size: int = 1, stride: int = 1, zero_point: int = -128) -> Value:
        scales = self.random.uniform(1, 1.5, features) / _WEIGHT_DEVIATION / math.sqrt(size**2 * x.shape[3])
        return self.rescale(self.convolve(x, features, size, stride, size // 2), scales, "i8", 0, zero_point)

    def block(self, x: Value, width: int, stride: int) -> Value:
        y = self.layer(self.layer(self.layer(x, width), width, 3, stride), 4 * width, zero_point=0)
        is_projected = x.shape != y.shape
        skip = self.layer(x, 4 * width, 1, stride, zero_point=0) if is_projected else x
        y = self.rescale(y, np.array([0.7 * 2**19]), "i32", 0, 0)
        skip = self.rescale(skip, np.array([2.0**19]), "i32", 0 if is_projected else -128, 0)
        return self.rescale(self.binary("add", y, skip), np.array([0.9 / 2**19]), "i8", 0, -128)

    def build(self) -> Value:
        x = self.layer(self.transpose(self.input((1, 3, 224, 224), "i8"), 0, 2, 3, 1), 64, 7, 2)
        window = {"kernel": [3, 3], "stride": [2, 2], "pad": [1, 0, 1, 0], "nan_mode": "PROPAGATE"}
        x = self.op("max_pool2d", [x], ((1, 56, 56, 64), "i8"), **window)
        for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
            for index in range(blocks):
                x = self.block(x, width, 2 if index == 0 and width > 64 else 1)
        x = self.rescale(x, np.array([1.0]), "i32", -128, 0)
        x = self.reduce("reduce_sum", self.reduce("reduce_sum", x, 1), 2)
        x = self.rescale(x, np.array([1 / 49]), "i8", 0, -128)
        return self.reshape(self.layer(x, 1000, zero_point=0), 1, 1000)


class VitTiny(Layers):
    def linear(self, x: Value, features: int) -> Value:
        _, tokens, width = x.shape
        y = self.convolve(self.reshape(x, tokens, 1, 1, width), features, 1, 1, 0)
        return self.reshape(y, 1, tokens, features)

    def matmul(self, a: Value, b: Value) -> Value:
        zero, shape = self.constant([0], "f16"), (*a.shape[:2], b.shape[2])
        return self.op("cast", [self.op("matmul", [a, b, zero, zero], (shape, "f32"))], (shape, "f16"))

    def layer_norm(self, x: Value) -> Value:
        width = x.shape[2]
        x = self.binary("sub", x, self.binary("mul", self.reduce("reduce_sum", x, 2), 1 / width))
        variance = self.binary("mul", self.reduce("reduce_sum", self.binary("mul", x, x), 2), 1 / width)
        x = self.binary("mul", x, self.op("rsqrt", [self.binary("add", variance, 1e-4)], variance.type))
        gain = self.constant(self.random.uniform(0.5, 1, (1, 1, width)), "f16")
        return self.binary("add", self.binary("mul", x, gain), self.normal((1, 1, width), 0.1, "f16"))

    def attention(self, x: Value, heads: int) -> Value:
        _, tokens, width = x.shape
        queries, keys, values = (
            self.reshape(self.linear(x, width), tokens, heads, width // heads) for _ in range(3)
        )
        scores = self.matmul(self.transpose(queries, 1, 0, 2), self.transpose(keys, 1, 2, 0))
        scores = self.binary("mul", scores, math.sqrt(heads / width))
        peak = self.op("reduce_max", [scores], ((heads, tokens, 1), "f16"), axis=2, nan_mode="PROPAGATE")
        scores = self.op("exp", [self.binary("sub", scores, peak)], scores.type)
        shares = self.binary(
            "mul", scores, self.op("reciprocal", [self.reduce("reduce_sum", scores, 2)], peak.type)
        )
        mixed = self.matmul(shares, self.transpose(values, 1, 0, 2))
        return self.linear(self.reshape(self.transpose(mixed, 1, 0, 2), *x.shape), width)

    def gelu(self, x: Value) -> Value:
        gate = self.binary("add", self.op("erf", [self.binary("mul", x, math.sqrt(0.5))], x.type), 1)
        return self.binary("mul", self.binary("mul", x, gate), 0.5)

    def build(self) -> Value:
        x = self.convolve(self.transpose(self.input((1, 3, 224, 224), "f16"), 0, 2, 3, 1), 192, 16, 16, 0)
        parts = [self.normal((1, 1, 192), 1, "f16"), self.reshape(x, 1, 196, 192)]
        x = self.op("concat", parts, ((1, 197, 192), "f16"), axis=1)
        x = self.binary("add", x, self.normal(x.shape, 0.1, "f16"))
        for _ in range(12):
            x = self.binary("add", x, self.attention(self.layer_norm(x), 3))
            x = self.binary("add", x, self.linear(self.gelu(self.linear(self.layer_norm(x), 768)), 192))
        first = (1, 1, 192)
        x = self.op("slice", [self.layer_norm(x), self.shape([0] * 3), self.shape(first)], (first, "f16"))
        return self.reshape(self.linear(x, 1000), 1, 1000)


def write_case(folder: Path, network: ResNet50 | VitTiny) -> None:
    text = network.mlir(network.build())
    kind = network.inputs[0].type
    is_float = kind.element == "f16"
    image = (
        network.random.normal(0, 1, kind.shape) if is_float else network.random.integers(-128, 0, kind.shape)
    )
    (expected,) = reference(text, [image.astype(kind.dtype)])
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.vgf").write_bytes(convert(text))
    np.save(folder / "input_0.npy", image.astype(kind.dtype))
    np.save(folder / "expected_0.npy", expected)
    # The order of fp16 sums is free, and the differences build up through the layers.
    tolerance = {"atol": 0.01 * float(np.abs(expected).max())} if is_float else {}
    (folder / "case.json").write_text(
        json.dumps({"inputs": ["input_0"], "outputs": ["output_0"]} | tolerance)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    write_case(folder / "resnet50_int8", ResNet50())
    write_case(folder / "vittiny_fp16", VitTiny())


if __name__ == "__main__":
    main()
