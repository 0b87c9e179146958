"""The instructions that the exporter itself adds, for memory that several values share."""

from collections.abc import Sequence

from vgfserve.compiler.aten.promotion import convert
from vgfserve.compiler.aten.registry import Call, lowering
from vgfserve.compiler.aten.tensor import Tensor


@lowering("executorch_prim::et_view.default")
def _unplanned_view(call: Call, x: Tensor, sizes: Sequence[int]) -> Tensor:
    return x.reshape(*sizes)


@lowering("aten::copy_.")
def _write_back(call: Call, destination: Tensor, source: Tensor, non_blocking: bool) -> Tensor:
    return convert(source, destination.dtype).expand(*destination.shape)
