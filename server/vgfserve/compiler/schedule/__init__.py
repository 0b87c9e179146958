"""Decides how each fused group is spread over the device, before any code is emitted."""

from typing import Any

from vgfserve.compiler.buffers import is_in_slot
from vgfserve.compiler.groups import Group
from vgfserve.compiler.operators import Family, family
from vgfserve.compiler.schedule.attention import attention_scheduler
from vgfserve.compiler.schedule.estimated import FastestScheduler
from vgfserve.compiler.schedule.few_rows import FewRowsScheduler
from vgfserve.compiler.schedule.maps import (
    MapScheduler,
    OverwriteScheduler,
    ScatterScheduler,
    WindowScheduler,
)
from vgfserve.compiler.schedule.matrices import MatrixScheduler
from vgfserve.compiler.schedule.rows import RowScheduler
from vgfserve.compiler.schedule.scheduler import Scheduler
from vgfserve.compiler.schedule.schedules import Schedule
from vgfserve.compiler.schedule.vectors import VectorScheduler
from vgfserve.compiler.target import Target

__all__ = ["Schedule", "scheduler_for"]


def scheduler_for(group: Group, target: Target) -> Scheduler[Any]:
    anchor = group.anchor
    if anchor is None:
        return RowScheduler(group, target) if group.rows else MapScheduler(group, target)
    if family(anchor) is Family.WINDOW:
        return WindowScheduler(group, target)
    if family(anchor) is Family.SCATTER:
        return OverwriteScheduler(group, target) if is_in_slot(anchor) else ScatterScheduler(group, target)
    if anchor.operator == "ATTENTION":
        return attention_scheduler(group, target)
    if anchor["layout"] == MatrixScheduler.path:
        paths = MatrixScheduler, FewRowsScheduler
        return FastestScheduler([path(group, target) for path in paths])
    return VectorScheduler(group, target)
