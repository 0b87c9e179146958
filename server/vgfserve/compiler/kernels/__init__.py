"""The kernel families. Each is a Python function that emits SPIR-V for one fused group."""

from vgfserve.compiler.fusion import Group
from vgfserve.compiler.kernels import operators  # noqa: F401 (registers what each operator computes)
from vgfserve.compiler.kernels.context import EmittedKernel
from vgfserve.compiler.kernels.cooperative import emit_cooperative
from vgfserve.compiler.kernels.map import emit_map, emit_scatter
from vgfserve.compiler.kernels.reduce import emit_reduce
from vgfserve.compiler.kernels.vector import emit_vector
from vgfserve.compiler.operators import Family, family
from vgfserve.compiler.target import Target


def emit_group(group: Group, target: Target) -> list[EmittedKernel]:
    anchor = group.anchor
    if group.rows:
        return emit_reduce(group, target)
    if anchor is None or family(anchor) is Family.WINDOW:
        return emit_map(group, target)
    if family(anchor) is Family.SCATTER:
        return emit_scatter(group, target)
    return (emit_cooperative if anchor["layout"] == "cooperative-matrix" else emit_vector)(group, target)
