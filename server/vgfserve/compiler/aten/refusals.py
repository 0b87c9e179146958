"""What a method's tables already show that it cannot run, each with what to change in the export."""

from collections.abc import Iterator, Sequence

from vgfserve import pte
from vgfserve.compiler.aten.delegates import BACKEND
from vgfserve.compiler.aten.registry import LOWERINGS, REFUSED
from vgfserve.compiler.errors import UnsupportedGraphError

_REASONS_SHOWN = 20
_SIZE_ARITHMETIC = ("executorch_prim::", "aten::sym_")
_STACK_ITERATION = "executorch_prim::et_copy_index.tensor"


class UnsupportedProgramError(UnsupportedGraphError):
    """A method cannot run, for all of these `reasons`."""

    def __init__(self, method: str, reasons: Sequence[str]) -> None:
        self.method = method
        self.reasons = tuple(dict.fromkeys(reasons))
        more = [f"and {len(self.reasons) - _REASONS_SHOWN} more"] * (len(self.reasons) > _REASONS_SHOWN)
        super().__init__(
            f"method {method!r} cannot run: " + "; ".join([*self.reasons[:_REASONS_SHOWN], *more])
        )


def untraceable(method: pte.Method) -> Iterator[str]:
    """With any of these, the instructions' order or shapes say too little to follow them."""
    if any(isinstance(instruction, pte.ControlFlow) for instruction in method.instructions):
        yield "it has control flow (torch.cond, map or scan); use torch.where, or a Python loop that unrolls"
    dynamic = {
        i for i, value in enumerate(method.values) if isinstance(value, pte.Tensor) and value.is_dynamic
    }
    if dynamic.intersection(method.inputs):
        yield "its arguments have dynamic shapes; export without `dynamic_shapes`, a method for each shape"
    elif dynamic.difference(_stacked_results(method)):
        yield "it has shapes that depend on data; keep shapes fixed, with a mask and torch.where"


def _stacked_results(method: pte.Method) -> Iterator[int]:
    """Those of map and scan. They are marked as dynamic only because each iteration adds a row."""
    for instruction in method.instructions:
        if isinstance(instruction, pte.KernelCall) and instruction.operator == _STACK_ITERATION:
            yield from instruction.arguments[:1]


def missing_parts(method: pte.Method) -> Iterator[str]:
    for delegate in method.delegates:
        if delegate.backend != BACKEND:
            yield f"it delegates to {delegate.backend:.100}; export it with VgfPartitioner alone"
    if any(isinstance(value, pte.Tensor) and value.is_external for value in method.values):
        yield "its weights are in a separate .ptd file; export it without `external_constants`"
    is_traceable = not any(untraceable(method))
    for instruction in method.instructions:
        if not isinstance(instruction, pte.KernelCall) or (operator := instruction.operator) in LOWERINGS:
            continue
        if operator in REFUSED:
            yield f"{display_name(operator)}: {REFUSED[operator]}"
        # Arithmetic on sizes only comes with control flow and dynamic shapes, which are reported already.
        elif is_traceable or not operator.startswith(_SIZE_ARITHMETIC):
            yield f"{display_name(operator)} is not supported; decompose it in the export, or avoid it"


def display_name(operator: str) -> str:
    return operator.removesuffix(".")[:100]
