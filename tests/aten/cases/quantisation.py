import importlib

import torch
from torch import int8, tensor, uint8
from torch.utils._pytree import tree_leaves, tree_map_only

from tests.aten.authoring import call, case, floats, integers

# In this order: the operators' definitions, ExecuTorch's runtime, and the kernels that link to it.
for module in "exir.passes._quant_patterns_and_replacements", "extension.pybindings.portable_lib":
    importlib.import_module(f"executorch.{module}")
importlib.import_module("executorch.kernels.quantized")

ops = torch.ops.quantized_decomposed
torch.library.register_fake(ops.add.default, lambda a, *_: torch.empty_like(a))
torch.library.register_fake(ops.mixed_mm.default, lambda x, w, *_: x.new_empty(len(x), w.shape[1]))
torch.library.register_fake(ops.mixed_linear.default, lambda x, w, *_: x.new_empty(len(x), len(w)))


def kernel(name, *arguments):
    """Exports as the operator, but has the results of ExecuTorch's kernel, which PyTorch's only approach."""
    packet, _, overload = name.partition(".")
    operator = getattr(getattr(ops, packet), overload or "default")
    if torch.compiler.is_exporting():
        return operator(*arguments)
    declared = operator(*tree_map_only(torch.Tensor, lambda x: x.to("meta"), arguments))
    results = tree_map_only(torch.Tensor, lambda x: torch.empty_like(x, device="cpu"), declared)
    out_form = getattr(getattr(ops, packet), "Tensor_out" if overload else "out")
    names = [each.name for each in out_form._schema.arguments if each.is_out]
    out_form(*arguments, **dict(zip(names, tree_leaves(results), strict=True)))
    return results


def round_trip(kind, x, *parameters):
    whole = kernel(f"quantize_{kind}", x, *parameters)
    more = [torch.float32] if kind == "per_token" else []
    return whole, kernel(f"dequantize_{kind}", whole, *parameters, *more)


@case(floats(40, low=-40, high=24), tolerance=0)
def per_tensor(x):
    return (
        *round_trip("per_tensor", x, 0.5, -3, -64, 127, int8),
        *round_trip("per_tensor", x * 0.074, 0.037, 128, 0, 255, uint8),
        *round_trip("per_tensor", x * 1e9, 7.0, 5, -(2**31), 2**31 - 1, torch.int32),
    )


@case(floats(2, 3, 4), tolerance=0)
def per_channel(x):
    scales, points = tensor([0.03, 2**-7, 0.1], dtype=torch.float64), tensor([0, -7, 100])
    return round_trip("per_channel", x, scales, points, 1, -128, 127, int8)


def tokens():
    """Of many sizes; then symmetric, all zero, and tiny with one sign or both."""
    special = tensor([[-1.3, 1.3], [0, 0], [1e-4, 0], [-1e-4, 0], [-1e-4, 3e-4]])
    return torch.cat([torch.randn(40, 2) * 10 ** torch.randn(40, 1), special])


@case(tokens, tolerance=0)
def chosen_parameters(x):
    scale, point = kernel("choose_qparams.tensor", x, 0, 255, 1e-7, uint8)
    scales, points = kernel("choose_qparams_per_token_asymmetric", x, int8)
    return (
        round_trip("per_tensor.tensor", x, scale, point, 0, 255, uint8)[1],
        round_trip("per_token", x, scales, points, -128, 127, int8)[1],
        torch.cat([point, points.flatten()]),
        scales.float(),
    )


@case(integers(16, low=0, high=256, dtype=uint8), integers(16, low=0, high=256, dtype=uint8))
def sums(a, b):
    return kernel("add", a, 0.02, 3, 0, 255, b, 0.05, 140, 0, 255, 0.047, 75, 0, 255)


@case(floats(2, 5), integers(3, 5, low=-128, high=128, dtype=int8), floats(5))
def mixed_products(x, weight, scales):
    return (
        kernel("mixed_mm", x, weight.T.contiguous(), scales, None),
        kernel("mixed_linear", x, weight, scales[:3].clone(), None),
        kernel("mixed_linear", x, weight, x[:, :3].T.contiguous(), None),
    )


WEIGHT = integers(5, 4, low=0, high=256, dtype=uint8)


@case(
    calls=[
        call(WEIGHT, floats(5, 2), tensor([4, 0, 2])),
        call(WEIGHT, floats(5, 2), tensor([4, 5, 2]), fails="outside [0, 4]"),
    ],
    tolerance=0,
)
def embeddings(weight, scales, indices):
    points, signed = scales.round(), weight.to(int8)
    return (
        ops.embedding_byte(weight, scales, points, 0, 255, indices),
        ops.embedding_byte.dtype(signed, scales[:, 0], None, -128, 127, indices, dtype=torch.float16),
        ops.embedding_4bit(weight, scales, None, -8, 7, indices),
        ops.embedding_2bit(weight, scales, points, -2, 1, indices),
        ops.embedding_4bit.dtype(weight, scales, points, -8, 7, indices, dtype=torch.float16),
        ops.embedding_2bit.dtype(weight, scales, None, -2, 1, indices, dtype=torch.float16),
    )
