"""A front end's way to the engines: which one gets a request, and what becomes of it if that one ends."""

import asyncio
import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from vgfserve.errors import (
    CancelledError,
    DeviceFaultError,
    NotFoundError,
    ServiceError,
    UnavailableError,
)
from vgfserve.protocol.board import Tally
from vgfserve.protocol.engine import MAX_LOSSES, Verdict
from vgfserve.protocol.link import Link, LinkClosedError
from vgfserve.protocol.requests import Result
from vgfserve.protocol.vigil import Vigil

_CROWDED_ROWS = 4  # with this many waiting for a model's least busy engine, another would help
_SPREAD_SECONDS = 1.0


@dataclass(eq=False)
class _Retrial:
    """How the suspects of one engine's end fare when their requests run again."""

    done: "asyncio.Future[dict[str, bool]]"
    passed: dict[str, bool] = field(default_factory=dict)  # by digest
    pending: int = 1

    def note(self, digest: str, has_passed: bool) -> None:
        self.passed[digest] = self.passed.get(digest, True) and has_passed
        self.count_down()

    def count_down(self) -> None:
        self.pending -= 1
        if not self.pending and not self.done.done():
            self.done.set_result(self.passed)


@dataclass(slots=True, eq=False)
class _Engine:
    """The place of one engine, and of each that replaces it."""

    backlog: Tally  # rows and sequences
    link: Link | None = None  # None from the supervisor's verdict until the next engine
    models: frozenset[str] = frozenset()


@dataclass(slots=True)
class Submission:
    """It stays until its engine has answered, so that it can be sent again."""

    ticket: int
    digest: str
    rows: int
    sequence: int
    details: tuple[Any, ...]  # the other arguments of the engine's `submit`
    home: int | None = None  # the engine of a named sequence
    engine: _Engine | None = None
    is_cancelled: bool = False
    is_resent: bool = False
    losses: int = 0
    retrial: _Retrial | None = None


class Engines:
    """Belongs to the event loop. It is also what the engines call."""

    deliver: Callable[[Result], None]

    def __init__(self, backlogs: list[Tally], spread: Callable[[str], None], vigil: Vigil) -> None:
        """`spread` asks for a model to be loaded on one more engine."""
        self._engines = [_Engine(backlog) for backlog in backlogs]
        self._spread = spread
        self._vigil = vigil
        self._next_spread = 0.0
        self._sent: dict[int, Submission] = {}
        self._waiting: dict[int, Submission] = {}  # for an engine to start
        self._homes: dict[int, _Engine | str] = {}  # by sequence; or why its engine has gone
        self._changed = asyncio.Event()
        self._refusal = ""  # why no further engine will start

    @property
    def waiting_count(self) -> int:
        return len(self._waiting)

    def submit(self, submission: Submission) -> None:
        """One result follows, perhaps before this has returned."""
        engine: _Engine | str | None
        if submission.home is not None:
            engine = self._engines[submission.home]
        elif submission.sequence:
            engine = self._homes[submission.sequence]
            if isinstance(engine, str):
                self.deliver(Result(submission.ticket, UnavailableError(engine)))
                return
        else:
            engine = submission.engine or self._choose(submission.digest)
        if not (engine and engine.link):
            if self._refusal:
                self._conclude(submission, Result(submission.ticket, UnavailableError(self._refusal)))
            else:
                self._waiting[submission.ticket] = submission
            return
        submission.engine = engine
        self._sent[submission.ticket] = submission
        engine.backlog.add(submission.rows)
        engine.link.tell("submit", submission.ticket, *submission.details, submission.sequence)
        if len(self._sent) == 1:  # nothing is gained by waiting for company
            engine.link.flush()
            self._vigil.keep()

    def cancel(self, ticket: int) -> None:
        if submission := self._waiting.pop(ticket, None):
            self._conclude(submission, Result(ticket, CancelledError()))
        elif (submission := self._sent.get(ticket)) and submission.engine and submission.engine.link:
            submission.is_cancelled = True
            submission.engine.link.tell("cancel", ticket)

    def receive(self, *fields: Any) -> None:
        result = Result(*fields)
        submission = self._sent.pop(result.ticket)
        assert submission.engine
        submission.engine.backlog.add(-submission.rows)
        if submission.is_resent and isinstance(result.error, NotFoundError):
            # Only the engine that ended still had this version. The client's next try finds the new one.
            result = Result(result.ticket, UnavailableError(str(result.error)))
        self._conclude(submission, result)

    async def ask(self, digest: str, method: str, *arguments: object, sequence: int = 0) -> Any:
        """Of an engine that suits the model. With a `sequence`, that engine becomes its home."""
        for _ in range(MAX_LOSSES):
            engine, link = await self._running(digest)
            if sequence:
                self._homes[sequence] = engine
                engine.backlog.add(1)
            try:
                return await link.ask(method, *arguments)
            except LinkClosedError:
                self.close_sequence(sequence)
        raise DeviceFaultError(f"{MAX_LOSSES} engines in turn ended during this call")

    def home_of(self, name: str) -> int:
        """The engine of a named sequence. Every front end finds the same, with no word between them."""
        return zlib.crc32(name.encode()) % len(self._engines)

    async def ask_at(self, home: int, method: str, *arguments: object) -> Any:
        """Waits for that engine, if it is being replaced."""
        while not ((link := self._engines[home].link) and link.is_open):
            await self._change()
        return await link.ask(method, *arguments)

    def tell_at(self, home: int, method: str, *arguments: object) -> None:
        if link := self._engines[home].link:
            link.tell(method, *arguments)

    def close_sequence(self, sequence: int) -> None:
        engine = self._homes.pop(sequence, "")
        if not isinstance(engine, str) and engine.link:
            engine.backlog.add(-1)
            engine.link.tell("close_sequence", sequence)

    async def caught_up(self) -> None:
        """Returns once every engine has all that was sent to it."""
        await asyncio.gather(*(engine.link.caught_up() for engine in self._engines if engine.link))

    def attach(self, index: int, socket: int) -> None:
        self._engines[index].link = Link(socket, self)
        self._submit_waiting()

    def give_up(self, reason: str) -> None:
        """From now on, what finds no engine running fails."""
        self._refusal = reason
        self._submit_waiting()

    def place(self, index: int, models: frozenset[str]) -> None:
        self._engines[index].models = models

    def lose(self, index: int, verdict: Verdict) -> "asyncio.Future[dict[str, bool]]":
        """For an engine whose process has ended. Its requests run again, unless they had state or caused it.

        The future says, of each suspect that had requests here, whether all of them then succeeded.
        """
        engine, retrial = self._engines[index], _Retrial(asyncio.get_running_loop().create_future())
        if engine.link:
            engine.link.close()
        engine.link = None
        engine.backlog.add(-engine.backlog.own)
        gone = f"{verdict.reason}, and the state went with it"
        self._homes |= {sequence: gone for sequence, home in self._homes.items() if home is engine}
        orphans = [self._sent.pop(each.ticket) for each in list(self._sent.values()) if each.engine is engine]
        for submission in orphans:
            if submission.retrial:
                submission.retrial.note(submission.digest, has_passed=False)
            submission.is_resent, submission.retrial = True, None
            was_active = submission.digest in verdict.active and not verdict.culprit
            submission.losses += was_active
            if was_active and verdict.is_fault:
                # It stays with this device, so that it can bring down no other.
                submission.retrial = retrial
                retrial.pending += 1
            else:
                submission.engine = None
            if error := _fate(submission, verdict, gone):
                self._conclude(submission, Result(submission.ticket, error))
            else:
                self._waiting[submission.ticket] = submission
        self._submit_waiting()
        retrial.count_down()
        return retrial.done

    def _submit_waiting(self) -> None:
        self._changed.set()
        waiting, self._waiting = self._waiting, {}
        # Suspects last, so that the others have their answers should this engine end too.
        for submission in sorted(waiting.values(), key=lambda each: (each.retrial is not None, each.ticket)):
            self.submit(submission)

    def _conclude(self, submission: Submission, result: Result) -> None:
        if submission.retrial:
            submission.retrial.note(submission.digest, has_passed=result.error is None)
        self.deliver(result)

    async def _running(self, digest: str) -> tuple[_Engine, Link]:
        while not ((engine := self._choose(digest)) and engine.link):
            await self._change()
        return engine, engine.link

    async def _change(self) -> None:
        if self._refusal:
            raise UnavailableError(self._refusal)
        self._changed.clear()
        await self._changed.wait()

    def _choose(self, digest: str) -> _Engine | None:
        """The least busy of those that have the model, or else of all."""
        if len(self._engines) == 1:
            return self._engines[0] if (link := self._engines[0].link) and link.is_open else None
        running = [engine for engine in self._engines if engine.link and engine.link.is_open]
        if not running:
            return None
        holders = [engine for engine in running if digest in engine.models] or running
        best = min(holders, key=_backlog)
        is_crowded = len(holders) < len(running) and _backlog(best) >= _CROWDED_ROWS
        if is_crowded and (now := time.monotonic()) > self._next_spread:
            self._next_spread = now + _SPREAD_SECONDS
            self._spread(digest)
        return best


def _backlog(engine: _Engine) -> int:
    return engine.backlog.total


def _fate(submission: Submission, verdict: Verdict, gone: str) -> ServiceError | None:
    """Why a request that its engine never answered does not run again."""
    if submission.is_cancelled:
        return CancelledError()
    if submission.digest == verdict.culprit or submission.losses >= MAX_LOSSES:
        return DeviceFaultError(verdict.reason)
    return UnavailableError(gone) if submission.sequence else None
