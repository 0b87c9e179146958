"""Schedules kernels that reduce rows."""

import itertools
import math
from collections.abc import Iterator

from vgfserve.compiler.build import divide_up
from vgfserve.compiler.groups import Group
from vgfserve.compiler.schedule.scheduler import Scheduler, power_of_two_below
from vgfserve.compiler.schedule.schedules import RowSchedule
from vgfserve.compiler.target import Target

_LANES = 4
_THREADS = 256
_UNROLLED_STEPS = 4  # up to this, a row stays in registers from one reduction to the next
_COALESCED_THREADS = 8
_EXCHANGE_BITS = 4  # at each exchange, a thread reads up to 2**4 of its team's states
_SHARED_BYTES = 16  # for each thread and row: up to four arrays of partial results


class RowScheduler(Scheduler[RowSchedule]):
    kind = RowSchedule
    path = RowSchedule.path

    def __init__(self, group: Group, target: Target) -> None:
        super().__init__(group, target)
        assert group.rows is not None
        self._rows = group.rows
        has_pairs = any(node.inputs[0].dtype.is_wide for node in group.reductions())
        self._shared_bytes = _SHARED_BYTES + 8 * has_pairs  # pairs of words have an array of their own

    def choose(self) -> RowSchedule:
        rows, target = self._rows, self.target
        along = math.gcd(rows.length, _LANES) if rows.inner == 1 else 1
        across = math.gcd(rows.inner, _LANES)
        units, pieces = rows.number // across, rows.length // along
        threads = power_of_two_below(
            min(_THREADS, target.max_workgroup_size, target.max_shared_bytes // (self._shared_bytes * across))
        )
        if target.is_cpu:  # barriers are costly there, so threads share a row only if they must
            iterations = pieces * (len(self.group.reductions()) + 1)
            wanted = max(
                1 if units >= 64 or pieces < 256 else 64, 2 * iterations // (target.loop_budget or 2**31)
            )
        else:
            to_fill = target.threads_to_fill // units
            to_coalesce = max(_COALESCED_THREADS, pieces // _UNROLLED_STEPS) if rows.inner == 1 else 1
            wanted = min(max(to_fill, to_coalesce), pieces if pieces > 8 else 1)
        team = min(threads, power_of_two_below(2 * wanted - 1))
        teams = max(1, threads // 2 // team) if rows.inner == 1 else threads // team
        teams = min(teams, power_of_two_below(2 * units - 1))
        bits = max(1, team.bit_length() - 1)
        radix = 1 << divide_up(bits, divide_up(bits, _EXCHANGE_BITS))  # the fewest exchanges, all alike
        return RowSchedule(along, across, team, teams, radix, _UNROLLED_STEPS)

    def _proposals(self) -> Iterator[RowSchedule]:
        lanes, teams = (1, 2, 3, 4, 8), (1, 2, 8, 32, 64, 256)
        choices = itertools.product(lanes, lanes, teams, (1, 3, 4, 16), (2, 4, 16), (1, _UNROLLED_STEPS))
        return itertools.starmap(RowSchedule, choices)

    def _faults(self, schedule: RowSchedule) -> Iterator[str]:
        rows = self._rows
        if rows.length % schedule.along or (schedule.along > 1 and rows.inner > 1):
            yield f"'along' must divide a row's {rows.length} elements, and be 1 unless they are neighbours"
        if rows.inner % schedule.across:
            yield f"'across' must divide the {rows.inner} rows that are neighbours"
        if schedule.team.bit_count() != 1 or schedule.radix.bit_count() != 1 or schedule.radix < 2:
            yield "'team' and 'radix' must be powers of two, and 'radix' at least 2"
        threads = schedule.team * schedule.teams
        exchanged = threads * schedule.across if schedule.team > 1 else 0
        yield from self._workgroup_faults(threads, exchanged * self._shared_bytes)
