"""Keeps the front ends running, and each one's copy of the control state current."""

import asyncio
import logging
import mmap
import os
import resource
import socket
from collections.abc import Callable
from contextlib import ExitStack
from itertools import count
from typing import Any

from vgfserve.errors import ServiceError
from vgfserve.protocol.board import create_shared_memory
from vgfserve.protocol.control import Health, Region
from vgfserve.protocol.counts import Usage
from vgfserve.protocol.engine import Device, Verdict
from vgfserve.protocol.link import Link
from vgfserve.protocol.listener import Credentials, Listener
from vgfserve.protocol.models import Model, ModelId
from vgfserve.supervisor.child import BEAT_SECONDS, Child, gather_reports
from vgfserve.supervisor.tree import EXIT_FAILURE, Tree

log = logging.getLogger(__name__)

_START_ATTEMPTS = 5
_NUMBERS_EACH = 1 << 48  # of tickets and sequences
_STOP_SECONDS = 2.5


def _arena_bytes(max_queued_bytes: int) -> int:
    """Twice what may be queued, for the gaps between requests. Only pages that are used take memory."""
    size = 2 * min(max_queued_bytes, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    largest_file, _ = resource.getrlimit(resource.RLIMIT_FSIZE)  # which applies to a memfd too
    return max(size if largest_file == resource.RLIM_INFINITY else min(size, largest_file), mmap.PAGESIZE)


class _FrontEnd:
    def __init__(self, tree: Tree) -> None:
        self.is_listening = False
        self.waiting = 0  # requests, for an engine to start
        self._statistics = tree.statistics
        with ExitStack() as resources:
            self.arena = create_shared_memory("vgf-arena", _arena_bytes(tree.settings.max_queued_bytes))
            resources.callback(os.close, self.arena)
            self.child = Child("frontend", None, tree.logs, [tree.board_memory, self.arena])
            self.resources = resources.pop_all()  # closed once its process has ended
        self.link = self.child.link

    def take_report(self, counts: dict[ModelId | None, Usage], waiting: int) -> None:
        self._statistics.add(counts)
        self.waiting = waiting

    def add_region(self, region: Region) -> None:
        facts = region.name, region.key, region.offset, region.size
        self.link.hand_over("add_region", *facts, descriptors=[region.descriptor])

    def attach(self, index: int, engine: Link) -> None:
        one, other = socket.socketpair()
        with one, other:
            engine.hand_over("attach", descriptors=[one.fileno(), self.arena])
            self.link.hand_over("attach", index, descriptors=[other.fileno()])


class FrontEnds:
    def __init__(self, tree: Tree, listener: Listener, health: Callable[[], Health]) -> None:
        self.restarts = 0
        self._tree = tree
        self._listener = listener
        self._health = health
        self._reported = Health()
        self._all = [_FrontEnd(tree) for _ in range(tree.settings.front_ends)]
        self._joined: list[_FrontEnd] = []  # those that have the control state
        self._first_numbers = count(_NUMBERS_EACH, _NUMBERS_EACH)
        self._refusal = ""
        # What one that joins must be told. Others may read the first two, and change them through `set_`.
        self.routes: dict[str, Model] = {}  # references in use, as the clients wrote them
        self.regions: dict[str, Region] = {}
        self._engines: dict[int, Link] = {}
        self._placements: dict[int, frozenset[str]] = {}

    @property
    def children(self) -> list[Child]:
        return [front_end.child for front_end in self._all]

    @property
    def count(self) -> int:
        return sum(front_end.is_listening for front_end in self._joined)

    @property
    def waiting(self) -> int:
        return sum(front_end.waiting for front_end in self._joined)

    async def start(self, device: Device, make_handler: Callable[[ExitStack], object]) -> None:
        """`make_handler` gives what answers one front end's calls, given what is closed as that one ends."""
        self._device, self._make_handler = device, make_handler
        await asyncio.gather(*(self._start(index, is_first=True) for index in range(len(self._all))))
        for index in range(len(self._all)):
            self._tree.spawn(self._keep(index))

    def set_route(self, reference: str, model: Model | None) -> None:
        if model:
            self.routes[reference] = model
        else:
            del self.routes[reference]
        self._tell("set_route", reference, model)

    def set_region(self, name: str, region: Region | None) -> None:
        if region:
            self.regions[name] = region
            for front_end in self._joined:
                front_end.add_region(region)
        else:
            del self.regions[name]
            self._tell("remove_region", name)

    def place(self, index: int, models: frozenset[str]) -> None:
        self._placements[index] = models
        self._tell("place", index, models)

    def attach(self, index: int, engine: Link) -> None:
        self._engines[index] = engine
        for front_end in self._joined:
            front_end.attach(index, engine)

    def lose(self, index: int, verdict: Verdict) -> "asyncio.Future[set[str]]":
        """The future gives the suspects whose requests have all run again, and succeeded."""

        async def passed() -> set[str]:
            retrials = [answer for answer in await answers if isinstance(answer, dict)]
            tried = {digest for retrial in retrials for digest in retrial}
            return {digest for digest in tried if all(retrial.get(digest, True) for retrial in retrials)}

        del self._engines[index]
        answers = self._ask("lose", index, verdict)
        return asyncio.ensure_future(passed())

    def report_health(self) -> None:
        """If it has changed."""
        if (health := self._health()) != self._reported:
            self._reported = health
            self._ask("report_health", health)

    def set_credentials(self, credentials: Credentials) -> None:
        self._listener = self._listener._replace(credentials=credentials)
        self._tell("set_credentials", credentials)

    async def caught_up(self) -> None:
        """Returns once each has every change so far."""
        await asyncio.gather(*(front_end.link.caught_up() for front_end in self._joined))

    async def released(self, digest: str) -> None:
        """For a model that no route leads to. Returns once the engines have its last request."""
        await self._ask("released", digest)

    async def refresh(self) -> None:
        """Brings the statistics up to date."""
        await gather_reports(each.child.report(each.take_report) for each in self._joined)

    def drain(self, reason: str) -> None:
        """They take no more work; what was taken goes on."""
        self._refusal = reason
        self.report_health()
        self._tell("drain", reason)

    def give_up(self, reason: str) -> None:
        """Their requests wait for no engine any more."""
        self._tell("give_up", reason)

    async def drained(self) -> None:
        """A sequence may go from one to another, so all must be free of them at once."""
        while True in await self._ask("drained"):
            pass

    async def stop(self) -> None:
        """Lets them send their last answers."""
        await asyncio.wait([self._ask("stop")], timeout=_STOP_SECONDS)

    async def _start(self, index: int, *, is_first: bool) -> None:
        front_end, first_number = self._all[index], next(self._first_numbers)
        link = front_end.link
        link.handler = self._make_handler(front_end.resources)
        async with front_end.child.starting(is_first=is_first):
            await link.ask("start", self._tree.settings, self._listener, self._device, index, first_number)
            self._join(front_end)
            self.report_health()
            await link.ask("report_health", self._reported)
            await link.ask("listen")
        front_end.is_listening = True

    def _join(self, front_end: _FrontEnd) -> None:
        """In one turn of the loop, so that it misses no change."""
        link = front_end.link
        self._joined.append(front_end)
        link.tell("set_credentials", self._listener.credentials)
        for route in self.routes.items():
            link.tell("set_route", *route)
        for region in self.regions.values():
            front_end.add_region(region)
        for placement in self._placements.items():
            link.tell("place", *placement)
        for engine in self._engines.items():
            front_end.attach(*engine)
        if self._refusal:
            link.tell("drain", self._refusal)

    async def _keep(self, index: int) -> None:
        while True:
            await self._all[index].child.watch(self._all[index].take_report)
            log.critical(f"a front end {await self._bury(index)}", extra={"front_end": index})
            if self._refusal:
                return
            for _ in range(_START_ATTEMPTS):
                try:
                    self._all[index] = _FrontEnd(self._tree)
                    await self._start(index, is_first=False)
                    break
                except (ServiceError, OSError) as error:
                    log.error("cannot start a front end", extra={"front_end": index, "error": str(error)})
                    await self._bury(index)
                    await asyncio.sleep(BEAT_SECONDS)
            else:
                self._tree.give_up("no front end can be started", EXIT_FAILURE)
                return
            self.restarts += 1
            log.info("front end replaced", extra={"front_end": index})

    async def _bury(self, index: int) -> str:
        front_end = self._all[index]
        self._joined = [each for each in self._joined if each is not front_end]
        ending = await front_end.child.end()
        front_end.resources.close()
        self._tree.board.clear_front_end(index)
        return ending.description

    def _tell(self, method: str, *arguments: object) -> None:
        for front_end in self._joined:
            front_end.link.tell(method, *arguments)

    def _ask(self, method: str, *arguments: object) -> "asyncio.Future[list[Any]]":
        """Each one's answer, or the error of one that has ended."""
        return asyncio.gather(
            *(each.link.ask(method, *arguments) for each in self._joined), return_exceptions=True
        )
