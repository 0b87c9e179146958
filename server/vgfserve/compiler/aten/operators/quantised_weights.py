"""Embeddings and matrix products whose weights are quantised."""

from vgfserve.compiler.aten.operators.products import matrix_product
from vgfserve.compiler.aten.operators.quantisation import dequantised
from vgfserve.compiler.aten.promotion import convert
from vgfserve.compiler.aten.registry import Call, lowering
from vgfserve.compiler.aten.rows import checked_index, gather_rows
from vgfserve.compiler.aten.tensor import Tensor, constant, elementwise
from vgfserve.compiler.build import divide_up
from vgfserve.compiler.element_types import FP32, INT8

# Where in a byte each of its values starts, in their order.
_OFFSETS = {"byte": (0,), "4bit": (4, 0), "2bit": (0, 2, 4, 6)}
_EMBEDDINGS = {f"quantized_decomposed::embedding_{name}": offsets for name, offsets in _OFFSETS.items()}


def _unpacked(packed: Tensor, offsets: tuple[int, ...]) -> Tensor:
    """Values narrower than a byte are stored with half their range added."""
    if len(offsets) == 1:
        return packed
    count = 1 << 8 // len(offsets)
    shifted = elementwise("LOGICAL_RIGHT_SHIFT", packed.unsqueeze(-1), constant(offsets, packed.dtype))
    return (shifted & count - 1).to(INT8) - count // 2


@lowering(*(f"{name}.out" for name in _EMBEDDINGS))
def _embedding(
    call: Call, table: Tensor, scales: Tensor, points: Tensor | None, low: int, high: int, indices: Tensor
) -> Tensor:
    """A row is split into equal groups, each with a scale and a zero point."""
    rows = table.shape[0]
    index = checked_index(call, indices, rows).reshape(1, -1)

    def look_up(x: Tensor) -> Tensor:
        return gather_rows(x.reshape(1, rows, -1), index)

    values = _unpacked(look_up(table), _EMBEDDINGS[call.operator.partition(".")[0]])
    groups = values.reshape(1, index.size, scales.size // rows, -1)
    parameters = look_up(scales).unsqueeze(-1), points and look_up(points).unsqueeze(-1)
    return dequantised(groups, *parameters).reshape(*indices.shape, -1)


@lowering(*(f"{name}.dtype_out" for name in _EMBEDDINGS))
def _embedding_as(
    call: Call,
    table: Tensor,
    scales: Tensor,
    points: Tensor | None,
    low: int,
    high: int,
    indices: Tensor,
    dtype: int | None,
) -> Tensor:
    return _embedding(call, table, scales, points, low, high, indices)


def _scaled_rows(call: Call, weight: Tensor, scales: Tensor, points: Tensor | None) -> Tensor:
    """Each row has one scale, or one for each of its groups, of which the last may be shorter."""
    if points is not None:
        raise call.refuse("ExecuTorch gives its zero points no meaning; quantise the weights symmetrically")
    rows, length = weight.shape
    scales = scales.reshape(rows, -1, 1)
    count = scales.shape[1]
    groups = weight.window(1, 0, count * divide_up(length, count)).reshape(rows, count, -1)
    return dequantised(groups, scales, None).reshape(rows, -1).window(1, 0, length)


@lowering("quantized_decomposed::mixed_mm.out")
def _mixed_product(call: Call, x: Tensor, weight: Tensor, scales: Tensor, points: Tensor | None) -> Tensor:
    return matrix_product(convert(x, FP32), _scaled_rows(call, weight, scales, points))


@lowering("quantized_decomposed::mixed_linear.out")
def _mixed_linear(
    call: Call, x: Tensor, weight: Tensor, scales: Tensor, points: Tensor | None, dtype: int | None
) -> Tensor:
    return matrix_product(convert(x, FP32), _scaled_rows(call, weight, scales, points).permute(1, 0))
