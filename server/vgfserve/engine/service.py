"""An engine as a process: what the supervisor and each front end may ask of it."""

import pickle
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping
from functools import lru_cache
from typing import NoReturn, TypeAlias

from vgfserve.engine.named_sequences import NamedSequences
from vgfserve.errors import as_service_error
from vgfserve.protocol.board import Activities, Board, Tally, map_shared_memory
from vgfserve.protocol.counts import Counts, Usage, take
from vgfserve.protocol.engine import Device, Engine, EngineStatus, Observer
from vgfserve.protocol.link import Link
from vgfserve.protocol.models import ModelId
from vgfserve.protocol.process import exit_now
from vgfserve.protocol.requests import Request, Result
from vgfserve.protocol.settings import Settings
from vgfserve.protocol.vigil import Vigil
from vgfserve.store.store import StoreReader

# It gets the device's entry of `Settings.devices` first.
StartEngine: TypeAlias = Callable[[str, Settings, StoreReader, Observer, Tally, Activities], Engine]

_read_kind = lru_cache(1024)(pickle.loads)


class EngineService:
    """The supervisor's side. It is also the engine's `Observer`."""

    def __init__(
        self, start: StartEngine, supervisor: Link, settings: Settings, index: int, board_memory: int
    ) -> None:
        board = Board(board_memory, settings.front_ends, len(settings.devices))
        store = StoreReader(settings.store)
        self._supervisor = supervisor
        self._counts: Counts = defaultdict(Usage)
        self._batches = Tally(board.batches, index)
        self._senders: dict[int, Link] = {}  # by ticket
        sequences, activities = Tally(board.sequences, index), board.activities[index]
        engine = self._engine = start(settings.devices[index], settings, store, self, sequences, activities)
        self._named = NamedSequences(engine)
        self._vigil = Vigil(settings, engine.device)
        engine.deliver_to(self._deliver)
        self.describe, self.load, self.unload = engine.describe, engine.load, engine.unload
        self.expect_traffic, self.isolate, self.drain = engine.expect_traffic, engine.isolate, engine.drain
        self.remember_digest = store.blobs.remember

    def device(self) -> Device:
        return self._engine.device

    async def report(self) -> tuple[dict[ModelId | None, Usage], EngineStatus]:
        self._named.forget_ended()
        status = await self._engine.status()
        return take(self._counts), status

    def attach(self, socket: int, arena: int) -> None:
        """Takes requests from a front end until it ends."""
        try:
            memory = memoryview(map_shared_memory(arena))
        except OSError as error:  # that front end's requests would wait for ever, unless this engine ends
            self.device_lost(f"the engine cannot map a front end's memory: {error.strerror}", "")
        link = Link(socket)
        link.handler = _FrontEndService(self._engine, self._named, link, memory, self._senders)

    def batch_ran(self, model: ModelId, rows: int, seconds: float) -> None:
        self._batches.add(1)
        self._counts[model].batch_ran(rows, seconds, time.time())

    def device_lost(self, reason: str, hung: str) -> NoReturn:
        """No request hears of it from here: the supervisor decides which run again."""
        self._supervisor.tell("device_lost", reason, hung)
        self._supervisor.flush()
        exit_now(1)

    def _deliver(self, result: Result) -> None:
        link = self._senders.pop(result.ticket)
        link.tell("receive", *result)
        if not self._senders:
            link.flush()
            self._vigil.keep()


class _FrontEndService:
    """One front end's side. Its tickets and sequences have numbers that no other uses."""

    def __init__(
        self, engine: Engine, named: NamedSequences, link: Link, arena: memoryview, senders: dict[int, Link]
    ) -> None:
        self.cancel, self.output_shapes, self.profile = engine.cancel, engine.output_shapes, engine.profile
        self.start_named, self.find_named = named.start, named.find
        self._engine = engine
        self._link = link
        self._arena = arena
        self._senders = senders
        self._sequences: set[int] = set()
        link.closed.add_done_callback(self._clear_up)

    def submit(
        self,
        ticket: int,
        kind: bytes,
        start: int,
        arrived: float,
        deadline: float,
        push_constants: Mapping[int, bytes] | None,
        priority: float,
        sequence: int,
    ) -> None:
        """`kind` is a pickled model, method, layout and limit on batches, which like requests share."""
        model, method, layout, most_rows = _read_kind(kind)
        memory = self._arena[start : start + layout.input_bytes + layout.output_bytes]
        self._senders[ticket] = self._link
        request = Request(
            ticket,
            model,
            layout,
            memory,
            arrived,
            deadline,
            push_constants,
            method,
            sequence,
            priority,
            most_rows,
        )
        try:
            self._engine.submit(request)
        except Exception as error:  # a bug, which must not leave its request waiting
            self._senders.pop(ticket).tell("receive", *Result(ticket, as_service_error(error)))

    def open_sequence(self, sequence: int, digest: str) -> Awaitable[None]:
        self._sequences.add(sequence)
        return self._engine.open_sequence(sequence, digest)

    def open_feedback(self, sequence: int, digest: str, feedback: Mapping[str, str]) -> None:
        self._sequences.add(sequence)
        self._engine.open_feedback(sequence, digest, feedback)

    def close_sequence(self, sequence: int) -> None:
        self._sequences.discard(sequence)
        self._engine.close_sequence(sequence)

    def _clear_up(self, _closed: object) -> None:
        for ticket in [ticket for ticket, link in self._senders.items() if link is self._link]:
            self._engine.cancel(ticket)
        for sequence in self._sequences:
            self._engine.close_sequence(sequence)
        self._link.handler = None  # the arena then goes with its last request
