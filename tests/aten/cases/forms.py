"""Forms of operators that the exporter usually rewrites, or writes only for some back ends."""

import importlib

import torch
from torch import stack

from tests.aten.authoring import booleans, case, floats, integers

importlib.import_module("executorch.backends.cortex_m.passes.replace_quant_nodes_pass")

aten = torch.ops.aten


@case(
    integers(5), integers(5, low=0), floats(5), booleans(5), keep=[aten.masked_fill.Tensor, aten.rsub.Tensor]
)
def numbers_and_tensors(whole, count, x, mask):
    return (
        stack([whole << count, whole >> count, whole | 5, whole ^ 6]),
        stack(
            [
                aten.bitwise_left_shift.Tensor_Scalar(whole, 40),
                aten.bitwise_right_shift.Tensor_Scalar(whole, 2),
            ]
        ),
        stack([aten.copysign.Scalar(x, -1), aten.fmod.Scalar(x, 0.75)]),
        stack([x.masked_fill(mask, x[0]), torch.rsub(x, whole, alpha=2)]),
    )


@case(floats(3, 1, 2))
def copied_views(x):
    matrix = aten.squeeze_copy.dim(x, -2)
    return aten.t_copy(matrix), aten.transpose_copy.int(x, 0, -1)


@case(floats(1, 2, 2, 3), edge_options={"_skip_dim_order": True}, keep=[aten.empty_permuted.default])
def without_memory_orders(x):
    blanks = torch.empty(1, 2, 2, 3), torch.empty_permuted((1, 2, 2, 3), (0, 1, 2, 3))
    return x.long(), *(blank.copy_(x) for blank in blanks)


@case(floats(40, low=-40, high=24), tolerance=0)
def for_microcontrollers(x):
    parameters = 0.5, -3, -64, 127, torch.int8
    whole = torch.ops.cortex_m.quantize_per_tensor(x, *parameters)
    return whole, torch.ops.cortex_m.dequantize_per_tensor(whole, *parameters)
