"""The sizes of an attention, and what its schedules have in common."""

from dataclasses import dataclass
from typing import NamedTuple

from vgfserve.compiler.groups import Group
from vgfserve.compiler.schedule.scheduler import S, Scheduler
from vgfserve.compiler.schedule.schedules import Schedule
from vgfserve.compiler.target import Target


@dataclass(frozen=True)
class AttentionSchedule(Schedule):
    threads: int  # in a workgroup


class Sizes(NamedTuple):
    groups: int  # of heads that share their keys and values, in all requests
    heads: int  # in a group
    queries: int  # of a head
    depth: int  # of a query or key
    keys: int
    width: int  # of a value

    @classmethod
    def of(cls, group: Group) -> "Sizes":
        assert group.anchor is not None
        requests, groups, heads, queries, width = group.anchor.shape
        keys, depth = group.anchor.inputs[1].shape[2:]
        return cls(requests * groups, heads, queries, depth, keys, width)

    @property
    def rows(self) -> int:
        """The queries of all the heads in a group."""
        return self.heads * self.queries

    def __str__(self) -> str:
        return f"{self.groups} x Q{self.rows} K{self.keys} D{self.depth}"


class AttentionScheduler(Scheduler[S]):
    def __init__(self, group: Group, target: Target) -> None:
        super().__init__(group, target)
        self._sizes = Sizes.of(group)


def is_masked(group: Group) -> bool:
    assert group.anchor is not None
    bias, keep = group.anchor.inputs[3:5]
    return bool(bias.uniform_value != 0 or keep.uniform_value != 1)
