"""A front end as a process: what the supervisor may ask of it."""

import asyncio
from collections import defaultdict
from functools import partial
from typing import Protocol

from vgfserve.frontend.access import Access
from vgfserve.frontend.arena import Arena
from vgfserve.frontend.backend import Backend
from vgfserve.frontend.control import Models, Regions
from vgfserve.frontend.engines import Engines
from vgfserve.frontend.intake import Intake
from vgfserve.frontend.kserve import KServe
from vgfserve.frontend.ledger import Ledger
from vgfserve.frontend.named_sequences import NamedSequences
from vgfserve.frontend.outcomes import Outcomes
from vgfserve.frontend.server import GrpcServer
from vgfserve.frontend.streams import Streams
from vgfserve.protocol.board import Board, Tally, map_shared_memory
from vgfserve.protocol.control import Region
from vgfserve.protocol.counts import Counts, Usage, take
from vgfserve.protocol.engine import Device
from vgfserve.protocol.link import Link
from vgfserve.protocol.listener import Listener
from vgfserve.protocol.models import ModelId
from vgfserve.protocol.settings import Settings
from vgfserve.protocol.vigil import Vigil

_TRIM_SECONDS = 5.0


class _Server(Protocol):
    async def listen(self) -> None: ...
    async def stop(self) -> None: ...


class FrontEndService:
    def __init__(
        self,
        supervisor: Link,
        settings: Settings,
        listener: Listener,
        device: Device,
        index: int,
        first_number: int,
        board_memory: int,
        arena_memory: int,
    ) -> None:
        """Its tickets and sequences count from `first_number`."""
        board = Board(board_memory, settings.front_ends, len(settings.devices))
        self._arena = Arena(map_shared_memory(arena_memory))
        self._counts: Counts = defaultdict(Usage)
        backlogs = [Tally(row, index) for row in board.backlogs]
        engines = self._engines = Engines(
            backlogs, partial(supervisor.tell, "spread"), Vigil(settings, device)
        )
        models = Models(supervisor)
        ledger = Ledger(settings.max_queued_bytes, Tally(board.queued_bytes, index))
        outcomes = self._outcomes = Outcomes(self._counts, settings.front_ends)
        access = Access(listener.credentials, outcomes.refused)
        intake = Intake(settings, access, engines, models, ledger, self._arena, outcomes, first_number)
        streams = Streams(settings.max_streams, Tally(board.streams, index), intake.check_running)
        regions = Regions(supervisor, enabled=listener.shared_memory)
        sequences = NamedSequences(settings, engines, models, intake)
        self._backend = Backend(settings, device, access, models, regions, intake, ledger, streams, sequences)
        kserve = KServe(self._backend)
        server = GrpcServer(listener, self._backend, kserve)
        self._servers: list[_Server] = [server]
        if listener.http_address:
            from vgfserve.frontend.http import HttpServer  # aiohttp takes 0.1 s and 10 MB to import

            # First, since whoever waits for the server watches gRPC's port.
            self._servers.insert(0, HttpServer(listener.http_address, listener, self._backend, kserve))
        self.report_health, self.set_credentials = server.report_health, access.set_credentials
        self.attach, self.place, self.lose = engines.attach, engines.place, engines.lose
        self.give_up, self.set_route = engines.give_up, models.set_route
        self._trim()

    async def listen(self) -> None:
        for server in self._servers:
            await server.listen()

    async def stop(self) -> None:
        await asyncio.gather(self._outcomes.close(), *(server.stop() for server in self._servers))

    def report(self) -> tuple[dict[ModelId | None, Usage], int]:
        """Its counts, and the requests that wait for an engine to start."""
        return take(self._counts), self._engines.waiting_count

    def add_region(self, name: str, key: str, offset: int, size: int, descriptor: int) -> None:
        self._backend.regions.by_name[name] = Region(name, key, offset, size, descriptor)

    def remove_region(self, name: str) -> None:
        del self._backend.regions.by_name[name]

    async def released(self, digest: str) -> None:
        """For a model that no route leads to. Returns once the engines have its last request from here."""
        # Meanwhile, a call that has only just found the model takes hold of it.
        await self._engines.caught_up()
        await self._backend.models.released(digest)
        await self._engines.caught_up()

    def drain(self, reason: str) -> None:
        """Takes no more work; what was taken goes on."""
        self._backend.intake.refusal = reason
        self._backend.streams.drain()

    async def drained(self) -> bool:
        """Returns whether it had a sequence to wait for."""
        backend, had_sequences = self._backend, False
        while backend.sequences.are_busy or backend.intake.queued_bytes or backend.streams.awaited:
            had_sequences |= backend.sequences.are_busy
            await asyncio.sleep(0.01)
        return had_sequences

    def _trim(self) -> None:
        self._arena.trim()
        asyncio.get_running_loop().call_later(_TRIM_SECONDS, self._trim)
