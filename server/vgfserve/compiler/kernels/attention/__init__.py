"""The kernels of attention. Each takes the keys in steps, and keeps a running softmax."""

from vgfserve.compiler.groups import Group
from vgfserve.compiler.kernels.attention.stream import StreamKernel
from vgfserve.compiler.kernels.attention.subgroup import SubgroupKernel
from vgfserve.compiler.kernels.attention.workgroup import WorkgroupKernel
from vgfserve.compiler.kernels.context import EmittedKernel
from vgfserve.compiler.schedule.attention import AttentionSchedule
from vgfserve.compiler.schedule.attention.stream import StreamSchedule
from vgfserve.compiler.schedule.attention.subgroup import SubgroupSchedule
from vgfserve.compiler.schedule.attention.workgroup import WorkgroupSchedule
from vgfserve.compiler.target import Target


def emit_attention(group: Group, schedule: AttentionSchedule, target: Target) -> list[EmittedKernel]:
    match schedule:
        case StreamSchedule():
            return [StreamKernel(group, schedule, target).emit()]
        case SubgroupSchedule():
            return [SubgroupKernel(group, schedule, target).emit()]
        case WorkgroupSchedule():
            return [WorkgroupKernel(group, schedule, target).emit()]
    raise NotImplementedError(schedule)
