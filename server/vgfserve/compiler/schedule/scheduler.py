"""What the schedulers of all kernel families have in common."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import astuple
from typing import Generic, TypeVar

from vgfserve.compiler.errors import IllegalScheduleError
from vgfserve.compiler.groups import Group
from vgfserve.compiler.schedule.schedules import Schedule
from vgfserve.compiler.target import Target

S = TypeVar("S", bound=Schedule)


class Scheduler(ABC, Generic[S]):
    """Knows which schedules one group can have on one device, and which of them should be fastest."""

    kind: type[S]
    path: str

    def __init__(self, group: Group, target: Target) -> None:
        self.group = group
        self.target = target

    @abstractmethod
    def choose(self) -> S: ...

    @abstractmethod
    def _proposals(self) -> Iterator[S]:
        """Schedules worth trying, legal or not."""

    @abstractmethod
    def _faults(self, schedule: S) -> Iterator[str]:
        """Why a schedule of the right kind would give wrong results or exceed the device's limits."""

    def candidates(self) -> Iterator[S]:
        return (schedule for schedule in self._proposals() if not any(self._faults(schedule)))

    def check(self, schedule: Schedule) -> None:
        if not isinstance(schedule, self.kind) or schedule.path != self.path:
            faults = [f"it needs a {self.kind.__name__} for the path {self.path!r}"]
        elif not _is_positive(astuple(schedule)):
            faults = ["every count must be a whole number of at least 1"]
        else:
            faults = list(self._faults(schedule))
        if faults:
            subject = self.group.anchor or self.group.root
            raise IllegalScheduleError(f"{subject} cannot have {schedule!r}: {'; '.join(faults)}")

    def _workgroup_faults(self, threads: int, shared_bytes: int = 0) -> Iterator[str]:
        if threads > self.target.max_workgroup_size:
            yield f"a workgroup would have {threads} threads; the limit is {self.target.max_workgroup_size}"
        if shared_bytes > self.target.max_shared_bytes:
            yield f"it would share {shared_bytes} bytes; the limit is {self.target.max_shared_bytes}"


def _is_positive(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_positive, value))
    return isinstance(value, str) or (isinstance(value, int) and value >= 1)


def power_of_two_below(number: float) -> int:
    """The largest power of two that is at most `number`, but at least 1."""
    return 1 << max(0, math.floor(number).bit_length() - 1)


def power_of_two_above(number: int) -> int:
    """The smallest power of two that is at least `number`."""
    return power_of_two_below(2 * number - 1)
