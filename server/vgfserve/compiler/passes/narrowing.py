"""Which operands the fast precision may round to fp16."""

from vgfserve.compiler.element_types import FP16
from vgfserve.compiler.ir import Node

_LEAST_MAGNITUDE = 2.0**-10  # 16 times the least normal fp16


def may_fit_fp16(node: Node) -> bool:
    """A wider constant does not if it would overflow, or if its largest elements would lose bits."""
    if (contents := node.contents) is None or node.dtype is FP16:
        return True
    largest = contents.fact("magnitude", lambda: float(max(contents.array.max(), -contents.array.min())))
    return largest == 0 or _LEAST_MAGNITUDE <= largest <= float(FP16.float_info.max)
