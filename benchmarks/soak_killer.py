"""Kills and stops the children of the soak's own server, and remembers when each one ended."""

import asyncio
import os
import random
import signal
import time
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

from tests.support.children import is_running
from tests.support.server import Server

ENGINE, FRONT_END = "engine", "frontend"
PAUSE_SECONDS = (1, 4)  # between the server's recovery and the next strike
SLACK_SECONDS = 0.5  # a client and the killer do not notice an end at the same instant
# The signals that each kind of strike sends at once. A "restart" kills again while a replacement starts.
STRIKES = {
    "kill": [signal.SIGKILL],
    "two kills": [signal.SIGKILL, signal.SIGKILL],
    "restart": [signal.SIGKILL],
    "hang": [signal.SIGSTOP],
    "hang and kill": [signal.SIGSTOP, signal.SIGKILL],
}
DECK = [*STRIKES, *["kill", "two kills", "restart"] * 2]  # a hang takes long, so there are fewer


class Outage(NamedTuple):
    package: str
    start: float
    end: float


class Killer:
    def __init__(self, server: Server, seed: int) -> None:
        self.counts: Counter[str] = Counter()
        self.victims = 0
        self._server = server
        self._random = random.Random(seed)
        self._sizes = {package: len(server.children(package)) for package in (ENGINE, FRONT_END)}
        self._outages: list[Outage] = []
        self._deck: list[str] = []
        self._busy_seconds = [0.0] * self._sizes[ENGINE]

    def explains(self, packages: tuple[str, ...], start: float, end: float) -> bool:
        """Whether a process of these kinds ended between the two times, or no front end was listening."""
        return any(
            outage.package in packages
            and outage.start - SLACK_SECONDS <= end
            and start <= outage.end + SLACK_SECONDS
            for outage in self._outages
        )

    async def strike(self, spared: frozenset[int]) -> None:
        """Returns once the server is whole again."""
        await asyncio.sleep(self._random.uniform(*PAUSE_SECONDS))
        # The server gives up on a device whose engines keep ending before they have run anything.
        busy_seconds = await asyncio.to_thread(self._read_busy_seconds)
        have_all_worked = all(now > then for now, then in zip(busy_seconds, self._busy_seconds, strict=True))
        before = self._children()
        targets = [
            (pid, package)
            for pid, package in before.items()
            if pid not in spared and (have_all_worked or package == FRONT_END)
        ]
        if not targets:
            return
        # From a deck, so that even a short run has every kind.
        self._deck = self._deck or self._random.sample(DECK, len(DECK))
        kind, start = self._deck.pop(), time.monotonic()
        chosen = self._random.sample(targets, min(len(STRIKES[kind]), len(targets)))
        self.counts[f"{kind} ({', '.join(package for _, package in chosen)})"] += 1
        await asyncio.gather(
            *(self._end(*victim, number) for victim, number in zip(chosen, STRIKES[kind], strict=False))
        )
        if kind == "restart":
            while not (newborn := [each for each in self._children().items() if each[0] not in before]):
                await asyncio.sleep(0.02)
            await asyncio.sleep(self._random.uniform(0, 1.5))  # from its imports to its first requests
            chosen.append(
                self._random.choice([newborn[0], *(each for each in targets if each not in chosen)])
            )
            await self._end(*chosen[-1], signal.SIGKILL)
        while not await asyncio.to_thread(self._is_whole):
            await asyncio.sleep(0.2)
        if sum(before.get(pid) == FRONT_END for pid, _ in chosen) == self._sizes[FRONT_END]:
            self._outages.append(Outage(FRONT_END, start, time.monotonic()))
        if any(package == ENGINE for _, package in chosen):
            self._busy_seconds = await asyncio.to_thread(self._read_busy_seconds)

    async def _end(self, pid: int, package: str, number: signal.Signals) -> None:
        """One that is only stopped is for the supervisor to end."""
        self.victims += 1
        with suppress(ProcessLookupError):
            os.kill(pid, number)
        last_seen = time.monotonic()
        while is_running(pid):
            if number == signal.SIGSTOP:
                last_seen = time.monotonic()
            await asyncio.sleep(0.02)
        self._outages.append(Outage(package, last_seen, time.monotonic()))

    def _children(self) -> dict[int, str]:
        return {pid: package for package in self._sizes for pid in self._server.children(package)}

    def _is_whole(self) -> bool:
        return (
            Counter(self._children().values()) == self._sizes
            and self._server.metric("vgf_front_ends") == self._sizes[FRONT_END]
            and self._server.metric("vgf_engine_up") == self._sizes[ENGINE]
        )

    def _read_busy_seconds(self) -> list[float]:
        return [
            self._server.metric("vgf_engine_busy_seconds_total", engine=str(index))
            for index in range(self._sizes[ENGINE])
        ]
