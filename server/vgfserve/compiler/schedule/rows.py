"""Schedules kernels that reduce rows."""

import itertools
import math
from collections.abc import Iterator

from vgfserve.compiler.build import divide_up
from vgfserve.compiler.groups import Group
from vgfserve.compiler.schedule.scheduler import Scheduler, power_of_two_above, power_of_two_below
from vgfserve.compiler.schedule.schedules import RowSchedule
from vgfserve.compiler.target import WIDEST_ACCESS, Target

_LANES = 4
_MAX_LANES = 8
_THREADS = 128
_CPU_THREADS = 256
_UNROLLED_STEPS = 4  # up to this, a row stays in registers from one reduction to the next
_STEPS_IN_FLIGHT = 8  # across rows, where loads are narrower
_COALESCED_THREADS = 8
_SHORT_ROW = 8  # up to this, one thread takes a whole row
_NEIGHBOURING_TEAMS = range(4, 17)  # fewer waste most of each line of the cache, and more gain nothing
_EXCHANGE_BITS = 4  # at each exchange, a thread reads up to 2**4 of its team's states
_MAX_SUBGROUPS = 32  # in a workgroup whose subgroups are held at one size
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
        if self.target.is_cpu:
            return self._for_cpu()
        return self._along_rows() if self._rows.inner == 1 else self._across_rows()

    def _for_cpu(self) -> RowSchedule:
        """Barriers are costly there, so threads share a row only if they must."""
        rows = self._rows
        along = math.gcd(rows.length, _LANES) if rows.inner == 1 else 1
        across = math.gcd(rows.inner, _LANES)
        units, pieces = rows.number // across, rows.length // along
        threads = min(_CPU_THREADS, self._most_threads(across))
        wanted = 1 if units >= 64 or pieces < 256 else 64
        team = min(threads, power_of_two_above(max(wanted, self._team_for_loops(pieces))))
        teams = max(1, threads // 2 // team) if rows.inner == 1 else threads // team
        teams = min(teams, power_of_two_above(units))
        return RowSchedule(along, across, team, teams, _radix(team), _UNROLLED_STEPS)

    def _along_rows(self) -> RowSchedule:
        """Rows stay in registers: in one subgroup each if they fit, but spread thinly if they are few."""
        rows, target = self._rows, self.target
        if rows.number * rows.length <= _LANES * target.threads_to_fill:
            along = math.gcd(rows.length, _LANES)
            wanted = rows.length // along
        else:
            along = math.gcd(rows.length, min(_MAX_LANES, WIDEST_ACCESS // self._narrowest_bytes()))
            pieces = rows.length // along
            in_subgroup = min(target.subgroup_size, max(_COALESCED_THREADS, divide_up(pieces, 2)))
            wanted = max(in_subgroup, divide_up(pieces, _UNROLLED_STEPS))
        most = min(self._most_threads(1), max(2 * _THREADS, target.threads_to_fill // rows.number))
        team = min(power_of_two_below(most), power_of_two_above(wanted)) if rows.length > _SHORT_ROW else 1
        teams = min(max(1, min(most, _THREADS) // team), power_of_two_above(rows.number))
        return self._with_exchanges(along, 1, team, teams, _UNROLLED_STEPS)

    def _across_rows(self) -> RowSchedule:
        """Few threads with many loads in flight do better here than many that must combine their results."""
        rows, target = self._rows, self.target
        is_large = rows.number * rows.length >= 8 * target.threads_to_fill
        across = math.gcd(rows.inner, _LANES if is_large or self._narrowest_bytes() == 1 else 2)
        units, most = rows.number // across, self._most_threads(across)
        # Wide loads matter more than busy multiprocessors, as long as a third of those have work.
        teams = power_of_two_below(3 * units / target.multiprocessors)
        teams = min(max(teams, _NEIGHBOURING_TEAMS[0]), _NEIGHBOURING_TEAMS[-1], power_of_two_above(units))
        wanted = min(0.75 * target.threads_to_fill / units, rows.length / 3, most // teams)
        team = power_of_two_below(wanted) if rows.length > _SHORT_ROW else 1
        team = min(most, max(team, power_of_two_above(self._team_for_loops(rows.length))))
        teams = min(max(teams, _THREADS // team), most // team, power_of_two_above(units))
        return self._with_exchanges(1, across, team, teams, _STEPS_IN_FLIGHT)

    def _with_exchanges(self, along: int, across: int, team: int, teams: int, unroll: int) -> RowSchedule:
        if self.target.shuffles and team > 1:  # they need whole subgroups
            teams = max(teams, self.target.subgroup_size // team)
        shuffled = self._shuffled(team, teams)
        return RowSchedule(along, across, team, teams, _radix(team // shuffled**2), unroll, shuffled)

    def _narrowest_bytes(self) -> int:
        """Of an element, among the tensors in memory that are as large as all the rows."""
        group, size = self.group, self._rows.number * self._rows.length
        stored = (node for node in group.nodes() if node not in group.members or node in group.results)
        return min((node.dtype.size for node in stored if node.size >= size), default=_LANES)

    def _team_for_loops(self, pieces: int) -> int:
        """The smallest that keeps within the driver's budget of iterations."""
        return 2 * pieces * (len(self.group.reductions()) + 1) // (self.target.loop_budget or 2**31)

    def _most_threads(self, across: int) -> int:
        target = self.target
        most = min(target.max_workgroup_size, _MAX_SUBGROUPS * target.subgroup_size)
        sharing = target.max_shared_bytes // (self._shared_bytes * across)
        if target.shuffles and not target.is_cpu and target.subgroup_size > _NEIGHBOURING_TEAMS[-1]:
            sharing *= 2  # at most every other thread then writes its results there
        return power_of_two_below(min(most, sharing))

    def _shuffled(self, team: int, teams: int) -> int:
        """The most members of a team that can combine their results by shuffles."""
        size, distance = self.target.subgroup_size, 1 if self._rows.inner == 1 else teams
        subgroups, rest = divmod(team * teams, size)
        if not self.target.shuffles or rest or subgroups > _MAX_SUBGROUPS or size % distance:
            return 1
        return min(team, size // distance)

    def _proposals(self) -> Iterator[RowSchedule]:
        lanes, sizes = (1, 2, 3, 4, 8), (1, 2, 8, 32, 64, 256)
        for along, across, team, teams in itertools.product(lanes, lanes, sizes, (1, 3, 4, 16)):
            shuffled = dict.fromkeys((1, self._shuffled(team, teams)))
            for others in itertools.product((2, 4, 16), (1, _UNROLLED_STEPS), shuffled):
                yield RowSchedule(along, across, team, teams, *others)

    def _faults(self, schedule: RowSchedule) -> Iterator[str]:
        rows = self._rows
        if rows.length % schedule.along or (schedule.along > 1 and rows.inner > 1):
            yield f"'along' must divide a row's {rows.length} elements, and be 1 unless they are neighbours"
        if rows.inner % schedule.across:
            yield f"'across' must divide the {rows.inner} rows that are neighbours"
        if schedule.team.bit_count() != 1 or schedule.radix.bit_count() != 1 or schedule.radix < 2:
            yield "'team' and 'radix' must be powers of two, and 'radix' at least 2"
        if (most := self._shuffled(schedule.team, schedule.teams)) % schedule.shuffled:
            yield f"'shuffled' must divide the {most} members of a team that can shuffle in this workgroup"
        yield from self._workgroup_faults(
            schedule.team * schedule.teams, schedule.exchanged * self._shared_bytes
        )


def _radix(parts: int) -> int:
    """The fewest exchanges, all alike."""
    bits = max(1, parts.bit_length() - 1)
    return 1 << divide_up(bits, divide_up(bits, _EXCHANGE_BITS))
