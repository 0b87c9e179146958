"""The kernel families. Each emits SPIR-V for one fused group, as its schedule says."""

from vgfserve.compiler.groups import Group
from vgfserve.compiler.kernels import operators  # noqa: F401 (registers what each operator computes)
from vgfserve.compiler.kernels.attention import emit_attention
from vgfserve.compiler.kernels.context import EmittedKernel
from vgfserve.compiler.kernels.cooperative import emit_cooperative
from vgfserve.compiler.kernels.few_rows import emit_few_rows
from vgfserve.compiler.kernels.map import emit_map, emit_overwrite, emit_scatter
from vgfserve.compiler.kernels.reduce import emit_reduce
from vgfserve.compiler.kernels.vector import emit_vector
from vgfserve.compiler.schedule.attention import AttentionSchedule
from vgfserve.compiler.schedule.schedules import (
    MapSchedule,
    OverwriteSchedule,
    RowSchedule,
    ScatterSchedule,
    Schedule,
)
from vgfserve.compiler.schedule.tilings import (
    FewRowsSchedule,
    MatrixSchedule,
    VectorSchedule,
)
from vgfserve.compiler.target import Target


def emit_group(group: Group, schedule: Schedule, target: Target) -> list[EmittedKernel]:
    match schedule:
        case OverwriteSchedule():
            return emit_overwrite(group, schedule, target)
        case MapSchedule():
            return emit_map(group, schedule, target)
        case ScatterSchedule():
            return emit_scatter(group, schedule, target)
        case RowSchedule():
            return emit_reduce(group, schedule, target)
        case VectorSchedule():
            return emit_vector(group, schedule, target)
        case MatrixSchedule():
            return emit_cooperative(group, schedule, target)
        case AttentionSchedule():
            return emit_attention(group, schedule, target)
        case FewRowsSchedule():
            return emit_few_rows(group, schedule, target)
    raise NotImplementedError(schedule)
