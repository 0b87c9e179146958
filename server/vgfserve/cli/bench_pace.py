"""When one process of a load sends its requests, and which of their answers count."""

import asyncio
import math
import time
from collections import Counter, deque
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vgfclient import Timings

from .latency import percentiles_ms

_TIMER_SECONDS = 0.001  # the event loop's resolution; it would spin through a shorter sleep
_WATCH_SECONDS = 0.01
_LOOP_TURNS_PER_REQUEST = 3
# Answers cross the two ends of the measured time unevenly, so a rate that is kept may still fall this short.
_RATE_TOLERANCE = 0.02
_SATURATED_SHARE = 0.7  # an event loop never gets all the time, since gRPC's threads need the GIL too


@dataclass
class Samples:
    answered: int = 0  # within the measured time
    latencies: list[float] = field(default_factory=list)
    timings: list[Timings] = field(default_factory=list)
    errors: Counter[str] = field(default_factory=Counter)
    # These are only for a fixed rate.
    scheduled: int = 0
    send_delays: list[float] = field(default_factory=list)
    unanswered_waits: NDArray[np.float64] = field(default_factory=lambda: np.empty(0))
    busy_share: float = 0.0  # of the measured time, in which the process could not have sent a request


class Pace:
    """A closed loop: a stream sends as soon as it may. All the streams of a process share one."""

    def __init__(self, warm_up: float, duration: float) -> None:
        self.samples = Samples()
        self._start = time.perf_counter() + warm_up
        self._end = self._start + duration

    @property
    def has_more(self) -> bool:
        return time.perf_counter() < self._end

    async def run(self, senders: Awaitable[object]) -> None:
        await senders

    async def next(self) -> float | None:
        """Waits to send a request, and returns the time that its latency counts from. None ends the load."""
        now = time.perf_counter()
        return now if now < self._end else None

    def answered(self, due: float, timings: Timings) -> None:
        now = time.perf_counter()
        if self._start <= now < self._end:
            self.samples.answered += 1
            self.samples.latencies.append(now - due)
            self.samples.timings.append(timings)

    def failed(self, due: float, code: str) -> None:
        self.samples.errors[code] += 1

    def put_back(self, due: float) -> None:
        """For a request that has to be sent again, through no fault of the server's."""


class FixedPace(Pace):
    """An open loop: requests fall due at even intervals, whatever became of those before.

    Every request that is due in the measured time has a latency, from when it was due, unless it fails.
    Leaving out the time before a late sending, or the requests that a server never got to, would flatter it.
    """

    def __init__(self, warm_up: float, duration: float, rate: float, offset: float) -> None:
        """The first measured request is due `offset` after the warm-up, so that processes take turns."""
        super().__init__(warm_up, duration)
        self._first, self._rate = self._start + offset, rate
        self._cut_off = self._end + max(warm_up, 1.0)
        # Requests have numbers, which are negative in the warm-up.
        self._number = -math.floor((warm_up + offset) * rate)
        self.samples.scheduled = max(math.ceil(round((duration - offset) * rate, 6)), 0)
        self._open: set[float] = set()  # the measured requests that were taken, and have not ended
        self._put_back: deque[float] = deque()
        self._late_sender = asyncio.Lock()

    @property
    def has_more(self) -> bool:
        return bool(self._put_back) or self._number < self.samples.scheduled

    async def run(self, senders: Awaitable[object]) -> None:
        watching = asyncio.create_task(self._watch())
        with suppress(TimeoutError):
            async with asyncio.timeout(self._cut_off - time.perf_counter()):
                await senders
        unsent = self._first + np.arange(max(self._number, 0), self.samples.scheduled) / self._rate
        self.samples.unanswered_waits = time.perf_counter() - np.concatenate([list(self._open), unsent])
        await watching

    async def next(self) -> float | None:
        if self._put_back:
            return self._put_back.popleft()
        if self._number < 0 and time.perf_counter() >= self._start:
            self._number = 0  # what is left of the warm-up would hold up the rest
        if not self.has_more:
            return None
        due = self._first + self._number / self._rate
        self._number += 1
        if is_measured := due >= self._first:
            self._open.add(due)
        await self._wait_until(due)
        if is_measured:
            self.samples.send_delays.append(time.perf_counter() - due)
        return due

    def answered(self, due: float, timings: Timings) -> None:
        now = time.perf_counter()
        self.samples.answered += self._start <= now < self._end
        if now >= self._start:
            self.samples.timings.append(timings)
        if due in self._open:
            self._open.remove(due)
            self.samples.latencies.append(now - due)

    def failed(self, due: float, code: str) -> None:
        super().failed(due, code)
        self._open.discard(due)

    def put_back(self, due: float) -> None:
        self._put_back.append(due)

    async def _wait_until(self, due: float) -> None:
        if time.perf_counter() >= due:
            # gRPC needs a turn of the loop for each write and read. Late senders that all went in every
            # turn would leave it ever further behind, until no answer was read at all.
            async with self._late_sender:
                for _ in range(_LOOP_TURNS_PER_REQUEST):
                    await asyncio.sleep(0)
        while (early := due - time.perf_counter()) > 0:
            await asyncio.sleep(max(early, _TIMER_SECONDS))

    async def _watch(self) -> None:
        """The loop is busy while it wants a core, and while it is held up, as late timers show."""
        await asyncio.sleep(self._start - time.perf_counter())
        busy, last, last_runnable = 0.0, self._start, _runnable_seconds()
        while last < self._end:
            await asyncio.sleep(_WATCH_SECONDS)
            now, runnable = time.perf_counter(), _runnable_seconds()
            busy += max(runnable - last_runnable, now - last - _WATCH_SECONDS)
            last, last_runnable = now, runnable
        self.samples.busy_share = min(busy / (last - self._start), 1.0)


def _runnable_seconds() -> float:
    """This thread's time on a core, and waiting for one."""
    waited = 0.0
    with suppress(FileNotFoundError):  # not every kernel counts it
        waited = int(Path("/proc/thread-self/schedstat").read_bytes().split()[1]) / 1e9
    return time.thread_time() + waited


def judge_rate(wanted: float, results: Sequence[Samples]) -> dict[str, Any]:
    """A client that had time to spare was waiting for the server."""
    scheduled = sum(samples.scheduled for samples in results)
    unanswered = sum(samples.unanswered_waits.size for samples in results)
    shortfall = scheduled - sum(samples.answered for samples in results)
    reached = not unanswered and shortfall <= 1 + _RATE_TOLERANCE * scheduled
    busiest = max(samples.busy_share for samples in results)
    delays = [delay for samples in results for delay in samples.send_delays]
    return {
        "wanted": wanted,
        "reached": reached,
        "behind": None if reached else "client" if busiest >= _SATURATED_SHARE else "server",
        "scheduled": scheduled,
        "unanswered": unanswered,
        "send_delay_ms": percentiles_ms(delays) if delays else None,
        "client_busy": round(busiest, 2),
    }
