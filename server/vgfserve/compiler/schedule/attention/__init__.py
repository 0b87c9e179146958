"""Chooses among the three kernels of attention. docs/attention.md describes them."""

from typing import Any

from vgfserve.compiler.groups import Group
from vgfserve.compiler.schedule.attention.problem import AttentionSchedule, Sizes
from vgfserve.compiler.schedule.attention.stream import StreamScheduler, should_stream
from vgfserve.compiler.schedule.attention.subgroup import SubgroupScheduler, can_multiply
from vgfserve.compiler.schedule.attention.workgroup import WorkgroupScheduler, suits_workgroups
from vgfserve.compiler.schedule.scheduler import Scheduler
from vgfserve.compiler.target import Target

__all__ = ["AttentionSchedule", "Sizes", "attention_scheduler", "can_multiply", "should_stream"]


def attention_scheduler(group: Group, target: Target) -> Scheduler[Any]:
    assert group.anchor is not None
    if group.anchor["method"] == "stream":
        return StreamScheduler(group, target)
    return (WorkgroupScheduler if suits_workgroups(group, target) else SubgroupScheduler)(group, target)
