"""Sequences with state: their slots, the order of their calls, and their end. Runs on the event loop.

A sequence has no queue or session of its own. It passes one request at a time to its method's ordinary queue,
where that may share a batch with those of other sequences.
"""

import asyncio
from collections import Counter, deque
from collections.abc import Hashable

from vgfserve.engine.builder import Builder
from vgfserve.engine.cache import Cache
from vgfserve.engine.errors import translate
from vgfserve.engine.job import Job
from vgfserve.engine.loaded_model import LoadedModel
from vgfserve.engine.scheduler import Scheduler
from vgfserve.errors import CancelledError, InvalidRequestError, LimitError, SequenceEndedError, ServiceError
from vgfserve.protocol.board import Tally
from vgfserve.protocol.engine import SequenceEnd
from vgfserve.protocol.requests import Request, Result
from vgfserve.protocol.settings import Settings
from vgfserve.runtime.hosting import StateSlot

# Even before it has started: its caller cannot know that, and the calls behind it count on its changes.
_CANCELLED = "the sequence ended when a call was cancelled"


class Sequences:
    """All of one engine's, by number. One that has ended stays, to say why, until it is closed."""

    def __init__(
        self, settings: Settings, live: Tally, cache: Cache, builder: Builder, scheduler: Scheduler
    ) -> None:
        self.started = 0
        self.ended = Counter[SequenceEnd]()
        self.live = live  # those that are open or opening, in any engine
        self.waiting: dict[int, Sequence] = {}  # by the ticket of a request that is behind another
        self.settings = settings
        self.cache = cache
        self.builder = builder
        self.scheduler = scheduler
        self._known: dict[int, Sequence] = {}

    @property
    def open_count(self) -> int:
        return self.started - self.ended.total()

    def get(self, number: int) -> "Sequence | None":
        return self._known.get(number)

    def is_open(self, number: int) -> bool:
        return number in self._known and not self._known[number].has_ended

    async def open(self, number: int, digest: str) -> None:
        if not self.live.add_within(1, self.settings.max_sequences):
            raise LimitError(
                f"{self.settings.max_sequences} sequences are open, which is the limit (--max-sequences); "
                "close one, or try again later"
            )
        sequence = self._known[number] = Sequence(self, self.cache.open(digest))
        # Shielded, since a thread may be allocating its slot, which must then be given back.
        if failure := await asyncio.shield(sequence.opened):
            raise failure

    def close(self, number: int) -> None:
        if sequence := self._known.pop(number, None):
            sequence.end(SequenceEnd.CLOSED, "the sequence was closed")

    def cancel(self, ticket: int) -> None:
        if sequence := self.waiting.pop(ticket, None):
            sequence.withdraw(ticket)


class Sequence:
    """It holds its model and its slot until it has ended and the device has finished with it."""

    def __init__(self, owner: Sequences, model: LoadedModel) -> None:
        self.state: StateSlot | None = None  # None for a model that has none
        self.slab: Hashable = None
        self._owner = owner
        self._model: LoadedModel | None = model
        self._waiting: deque[Request] = deque()
        self._job: Job | None = None  # the one request that the scheduler has
        self._is_open = False
        self._is_in_use = True  # by a thread that opens it, or by a batch
        self._ending = ""  # what later requests are told, once it has ended
        self._idle_timer: asyncio.TimerHandle | None = None
        model.holds += 1
        self.opened = asyncio.create_task(self._open(model))

    @property
    def has_ended(self) -> bool:
        return bool(self._ending)

    def submit(self, request: Request) -> None:
        if self._ending:
            raise SequenceEndedError(self._ending)
        if request.layout.rows != 1:
            raise InvalidRequestError(
                f"a sequence takes one row at a time, not a batch of {request.layout.rows}"
            )
        self._waiting.append(request)
        self._owner.waiting[request.ticket] = self
        self._advance()

    def withdraw(self, ticket: int) -> None:
        self._waiting = deque(request for request in self._waiting if request.ticket != ticket)
        self._owner.scheduler.deliver(Result(ticket, CancelledError()))
        self.end(SequenceEnd.CANCELLED, _CANCELLED)

    def enter_device(self) -> None:
        self._is_in_use = True

    def leave_device(self) -> None:
        self._is_in_use = False
        self._free_if_done()

    def finish(self, job: Job) -> None:
        """The scheduler is done with its request."""
        self._job = None
        if isinstance(job.error, CancelledError):
            self._stop(SequenceEnd.CANCELLED, _CANCELLED)
        elif job.error and job.rows_sent:
            self._stop(SequenceEnd.FAILED, f"the sequence ended when a call failed ({job.error})")
        self._advance()

    def end(self, reason: SequenceEnd, why: str) -> None:
        self._stop(reason, why)
        self._advance()

    async def _open(self, model: LoadedModel) -> ServiceError | None:
        try:
            if failure := await asyncio.shield(model.opened):
                raise failure
            self.state = await self._owner.builder.open_state(model)
            self.slab = self.state.slab if self.state else None
        except Exception as error:
            failure = translate(error)
            self.end(SequenceEnd.FAILED, f"the sequence could not be opened ({failure})")
            return failure
        else:
            if not self._ending:
                self._is_open = True
                self._owner.started += 1
                self._advance()
            return None
        finally:
            self.leave_device()

    def _stop(self, reason: SequenceEnd, why: str) -> None:
        if not self._ending:
            self._ending = f"{why}; its state is gone, so start another"
            self._owner.live.add(-1)
            if self._is_open:
                self._owner.ended[reason] += 1

    def _advance(self) -> None:
        """Passes the next request on, or starts to count idle time. If it has ended, clears up instead."""
        owner = self._owner
        if self._idle_timer:
            self._idle_timer.cancel()
            self._idle_timer = None
        if self._ending:
            if self._job and not self._job.rows_sent:
                owner.scheduler.fail(self._job, SequenceEndedError(self._ending))
            self._free_if_done()
            while self._waiting:
                ticket = self._waiting.popleft().ticket
                del owner.waiting[ticket]
                owner.scheduler.deliver(Result(ticket, SequenceEndedError(self._ending)))
        elif self._is_open and self._job is None and self._model:
            if self._waiting:
                request = self._waiting.popleft()
                del owner.waiting[request.ticket]
                queue = owner.builder.queue_for(self._model, request.method, request.layout.shapes)
                queue.has_had_sequences = True
                self._job = owner.scheduler.submit(request, queue, self)
            else:
                seconds = owner.settings.max_sequence_idle_seconds
                self._idle_timer = asyncio.get_running_loop().call_later(seconds, self._expire, seconds)

    def _expire(self, seconds: float) -> None:
        why = f"the sequence expired after {seconds:g} s with no call (--max-sequence-idle-seconds)"
        self.end(SequenceEnd.EXPIRED, why)

    def _free_if_done(self) -> None:
        if self._ending and not self._is_in_use and self._model:
            model, self._model = self._model, None
            if self.state:
                self.state.close()
                # They lead to the model's file, and an ended sequence may stay for long.
                self.state = self.slab = None
            self._owner.cache.release(model)
