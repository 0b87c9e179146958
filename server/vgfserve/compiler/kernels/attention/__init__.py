from vgfserve.compiler.groups import Group
from vgfserve.compiler.kernels.context import EmittedKernel
from vgfserve.compiler.schedule.attention import AttentionSchedule
from vgfserve.compiler.target import Target


def emit_attention(group: Group, schedule: AttentionSchedule, target: Target) -> list[EmittedKernel]:
    raise NotImplementedError
