"""Which of a method's operators compute in fp32 where PyTorch has float64, as far as its tables show."""

from collections.abc import Sequence

from vgfserve import pte
from vgfserve.compiler.aten.refusals import display_name
from vgfserve.compiler.aten.state import tensors_in
from vgfserve.compiler.aten.types import ELEMENT_TYPES, FP64
from vgfserve.compiler.element_types import ElementType

# These, and those named `..._copy`, only move elements or make constants.
_EXACT = {
    *("arange", "empty", "_empty_dim_order", "eye", "full", "full_like", "linspace", "ones", "scalar_tensor"),
    *("zeros", "clone", "_clone_dim_order", "et_view", "flip", "repeat", "roll", "tril", "triu"),
    *("pixel_shuffle", "pixel_unshuffle", "constant_pad_nd", "embedding", "gather", "index", "index_select"),
    *("masked_fill", "masked_scatter", "scatter", "select_scatter", "slice_scatter"),
    *(f"{mode}_pad{rank}d" for mode in ("reflection", "replication") for rank in (1, 2, 3)),
}
# These also convert, which is exact between floats.
_CONVERTING = {"_to_copy", "_to_dim_order_copy", "cat", "copy", "copy_", "fill", "stack", "where"}


def narrowed_operators(method: pte.Method) -> list[str]:
    if not any(isinstance(value, pte.Tensor) and _type(value) is FP64 for value in method.values):
        return []
    calls = (each for each in method.instructions if isinstance(each, pte.KernelCall))
    return sorted({display_name(call.operator) for call in calls if _is_narrowed(method, call)})


def _is_narrowed(method: pte.Method, call: pte.KernelCall) -> bool:
    space, _, name = call.operator.partition(".")[0].partition("::")
    every, results = _types(method, call.arguments), _types(method, call.arguments[-1:])
    if FP64 not in every or space == "quantized_decomposed":  # ExecuTorch's own kernels narrow a scale
        return False
    gives_floats = all(dtype.is_float for dtype in results)
    if name in _CONVERTING:
        return not gives_floats or any(dtype.is_integer for dtype in every)
    if name in ("index_put", "index_put_"):
        return any(method.values[index] is True for index in call.arguments)  # it accumulates
    is_exact = name in _EXACT or name.endswith("_copy")
    return not is_exact and (FP64 in results or not gives_floats)


def _types(method: pte.Method, indices: Sequence[int]) -> set[ElementType]:
    values = (method.values[index] for index in tensors_in(method, indices))
    return {dtype for value in values if isinstance(value, pte.Tensor) and (dtype := _type(value))}


def _type(tensor: pte.Tensor) -> ElementType | None:
    return ELEMENT_TYPES.get(tensor.scalar_type)
