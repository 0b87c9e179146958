"""Schedules attention for a few queries, whose time goes to reading the keys and values once."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from vgfserve.compiler.build import divide_up, round_up
from vgfserve.compiler.groups import Group
from vgfserve.compiler.schedule.attention.problem import AttentionSchedule, AttentionScheduler, Sizes
from vgfserve.compiler.schedule.scheduler import power_of_two_above, power_of_two_below
from vgfserve.compiler.target import Target

RUN = 8  # neighbouring elements of a key or value that a thread loads at once
_MAX_STREAMED_ROWS = 16
_MAX_ROWS = 4  # of a workgroup
_MAX_SHARE = 128  # elements of a key or value that one thread holds
_THREADS = 256
_LONE_THREADS = 64  # without teams, each thread has a part of its own to be merged


@dataclass(frozen=True)
class StreamSchedule(AttentionSchedule):
    """A workgroup deals the keys out to teams of threads. Each team keeps a softmax of its own."""

    path: ClassVar[str] = "stream-attention"

    team: int  # threads that share a key
    rows: int  # queries of a workgroup
    keys: int  # of a team, at each step

    def __str__(self) -> str:
        return f"{self.rows} rows, {self.threads // self.team} teams of {self.team} x {self.keys} keys"

    def sharers(self, target: Target) -> int:
        """How many threads merge their results before those go to shared memory."""
        return target.subgroup_size if self.team > 1 else 1

    def shared_bytes(self, sizes: Sizes, target: Target) -> int:
        return self.threads // self.sharers(target) * self.rows * (sizes.width + 2) * 4


def should_stream(sizes: Sizes, target: Target) -> bool:
    if sizes.queries > 1 and sizes.rows > _MAX_STREAMED_ROWS:
        return False
    fits = 4 * (sizes.width + 2) <= target.max_shared_bytes  # a row's sums, its total and its peak
    return fits and max(sizes.depth, sizes.width) <= _MAX_SHARE * _team(sizes, target)


def _team(sizes: Sizes, target: Target) -> int:
    if not target.shuffles or target.subgroup_size > target.max_workgroup_size:
        return 1
    runs = max(size // math.gcd(size, RUN) for size in (sizes.depth, sizes.width))
    return min(target.subgroup_size, power_of_two_above(runs))


class StreamScheduler(AttentionScheduler[StreamSchedule]):
    kind = StreamSchedule
    path = StreamSchedule.path

    def __init__(self, group: Group, target: Target) -> None:
        super().__init__(group, target)
        self._team = _team(self._sizes, target)
        self._loaded = target.registers // 4  # elements of keys in flight in a thread, and as many of values

    def choose(self) -> StreamSchedule:
        sizes, target, team = self._sizes, self.target, self._team
        share = divide_up(max(sizes.depth, sizes.width), team)
        crowding = sizes.groups * sizes.rows / target.multiprocessors
        # Rows that share a workgroup share its loads, which pays once the device is full.
        most_rows = max(1, self._loaded // share) if crowding > _MAX_ROWS else 1
        rows = max(rows for rows in self._row_counts() if rows <= most_rows)
        # While multiprocessors are idle, the time is one workgroup's, so that should take few steps.
        most = _LONE_THREADS if team == 1 else _THREADS * (2 if crowding <= 1 else 1)
        least = target.subgroup_size if team > 1 else 1
        threads = min(target.subgroup_size if target.is_cpu else most, power_of_two_above(sizes.keys) * team)
        threads = round_up(threads, least)
        while threads > least and any(self._faults(StreamSchedule(threads, team, rows, 1))):
            threads //= 2
        loaded = 0 if target.is_cpu else self._loaded // min(rows, 2)
        keys = min(loaded // share, RUN, divide_up(sizes.keys * team, threads))
        return StreamSchedule(threads, team, rows, power_of_two_below(keys))

    def _row_counts(self) -> list[int]:
        return [rows for rows in range(1, _MAX_ROWS + 1) if self._sizes.rows % rows == 0]

    def _proposals(self) -> Iterator[StreamSchedule]:
        sizes, target = self._sizes, self.target
        # A CPU driver takes long to build what is unrolled.
        counts = (8, 32) if target.is_cpu else (32, 128, 256, 512, 1024)
        loaded = self._loaded // 4 if target.is_cpu else self._loaded
        teams = sorted({self._team, max(1, self._team // 2)})
        for threads, team, rows, keys in itertools.product(counts, teams, self._row_counts(), (1, 2, 4, 8)):
            is_small = keys == 1 or keys * divide_up(max(sizes.depth, sizes.width), team) <= loaded
            if is_small and (team > 1 or threads <= _LONE_THREADS):
                yield StreamSchedule(threads, team, rows, keys)

    def _faults(self, schedule: StreamSchedule) -> Iterator[str]:
        target = self.target
        if self._sizes.rows % schedule.rows:
            yield f"its rows must divide {self._sizes.rows}"
        if schedule.team > 1 and not target.shuffles:
            yield "the device's threads cannot exchange values, so a team is one thread"
        elif schedule.team > 1 and (
            target.subgroup_size % schedule.team or schedule.threads % target.subgroup_size
        ):
            yield f"teams must fill subgroups of {target.subgroup_size}, and those the workgroup"
        yield from self._workgroup_faults(schedule.threads, schedule.shared_bytes(self._sizes, target))
