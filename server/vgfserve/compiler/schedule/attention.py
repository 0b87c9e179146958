from dataclasses import dataclass
from typing import Any

from vgfserve.compiler.groups import Group
from vgfserve.compiler.schedule.scheduler import Scheduler
from vgfserve.compiler.schedule.schedules import Schedule
from vgfserve.compiler.target import Target


@dataclass(frozen=True)
class AttentionSchedule(Schedule):
    pass


def attention_scheduler(group: Group, target: Target) -> Scheduler[Any]:
    raise NotImplementedError
