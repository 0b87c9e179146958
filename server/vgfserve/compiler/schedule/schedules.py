"""How a group's work is spread over a device. Plain data: the cost model chooses it, and emission obeys."""

from dataclasses import dataclass
from typing import ClassVar

MAX_WINDOW_LANES = 8


@dataclass(frozen=True)
class Schedule:
    path: ClassVar[str]  # its name in a plan


@dataclass(frozen=True)
class MapSchedule(Schedule):
    path: ClassVar[str] = "map"

    lanes: int  # neighbouring elements of one thread
    threads: int  # in a workgroup


@dataclass(frozen=True)
class WindowSchedule(MapSchedule):
    """A thread may take a strip of neighbouring pixels, which then share loads of inputs and weights."""

    path: ClassVar[str] = "window"

    unroll: int  # taps in one iteration, unless the device's loop budget needs more
    columns: int = 1  # neighbouring pixels of one thread
    preloaded: int = 1  # taps whose loads all start before any of them is used


@dataclass(frozen=True)
class OverwriteSchedule(MapSchedule):
    """For a scatter in place, whose threads cover only the updates."""

    path: ClassVar[str] = "scatter"


@dataclass(frozen=True)
class ScatterSchedule(Schedule):
    path: ClassVar[str] = "scatter"

    copy: MapSchedule
    overwrite: MapSchedule


@dataclass(frozen=True)
class RowSchedule(Schedule):
    """A team of threads shares each row. A thread's lanes run along the row, or across neighbouring rows."""

    path: ClassVar[str] = "reduce"

    along: int
    across: int
    team: int
    teams: int  # in a workgroup
    radix: int  # how many of its team's partial results a thread reads at each exchange
    unroll: int
    shuffled: int = 1  # how many of a team's threads share a subgroup, and so combine without memory

    @property
    def exchanged(self) -> int:
        """How many partial results a workgroup keeps in its shared memory."""
        runs = self.team // self.shuffled
        return runs * self.teams * self.across if runs > 1 else 0
