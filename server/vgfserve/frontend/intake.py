"""The one way from any protocol to an engine: admits a request, submits it, and accounts for how it ends."""

import asyncio
import math
import pickle
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from typing import Any, TypeAlias, TypeVar

import numpy as np

from vgfserve.errors import CancelledError, UnavailableError, as_service_error
from vgfserve.frontend.access import Access, Role
from vgfserve.frontend.arena import Arena
from vgfserve.frontend.caller import Caller
from vgfserve.frontend.control import Models
from vgfserve.frontend.engines import Engines, Submission
from vgfserve.frontend.layouts import Layouts
from vgfserve.frontend.ledger import Ledger
from vgfserve.frontend.outcomes import Outcomes
from vgfserve.frontend.status import MAX_MESSAGE_BYTES
from vgfserve.frontend.ticket import Ticket
from vgfserve.protocol.engine import Profile
from vgfserve.protocol.models import Model, ModelId
from vgfserve.protocol.requests import Layout, Result
from vgfserve.protocol.settings import Settings
from vgfserve.protocol.tensors import Shapes

_T = TypeVar("_T")

# The inputs' bytes, in pieces; or, if they must first be read or converted, a function that writes them.
Data: TypeAlias = Sequence[bytes | memoryview] | Callable[[memoryview], Awaitable[None]]

_OVERHEAD_BYTES = 1024  # so that tiny requests cannot queue without bound
_THREAD_BYTES = 256 << 10  # below this, a copy takes less time than handing it to a thread
_HUGE_BYTES = 4 << 20  # a copy of this size would hold up the other connections
_REMEMBERED_KINDS = 1024


class Intake:
    """Belongs to the event loop. Each ticket that is opened must be closed."""

    def __init__(
        self,
        settings: Settings,
        access: Access,
        engines: Engines,
        models: Models,
        ledger: Ledger,
        arena: Arena,
        outcomes: Outcomes,
        first_number: int,
    ) -> None:
        self.layouts = Layouts(engines, settings)
        self.refusal: str | None = None  # why nothing more is taken
        self._access = access
        self._engines = engines
        self._models = models
        self._ledger = ledger
        self._arena = arena
        self._outcomes = outcomes
        self._numbers = count(first_number)
        self._in_engine: dict[int, Ticket] = {}
        self._kinds: dict[tuple[ModelId, str, Layout, int], bytes] = {}
        self._threads = ThreadPoolExecutor(4, "vgf-copy")
        engines.deliver = self._receive

    @property
    def queued_bytes(self) -> int:
        return self._ledger.used

    def check_running(self) -> None:
        if self.refusal:
            raise UnavailableError(self.refusal)

    def open(self, caller: Caller, done: Callable[[], object] = lambda: None) -> Ticket:
        return Ticket(next(self._numbers), caller, done)

    async def submit(self, ticket: Ticket, data: Data) -> None:
        """For a ticket with a model and a layout. If this raises, `refuse` the ticket.

        Room for both inputs and outputs is taken first, so whatever is queued can be answered.
        """
        model, layout = ticket.model, ticket.layout
        assert model
        if self.refusal and not ticket.sequence:  # a sequence's stream decides how long it outlasts a drain
            raise UnavailableError(self.refusal)
        if self._access.has_withdrawn_a_token and ticket.caller:  # a stream can outlast its token
            self._access.require(ticket.caller, Role.RUN, "a request")
        self._ledger.admit(ticket, layout.input_bytes + layout.output_bytes + _OVERHEAD_BYTES)
        if layout.is_sized and not callable(data) and layout.input_bytes < _HUGE_BYTES:
            _fill(self._take_memory(ticket), data)
            self._send(ticket, model)
            return
        with self._models.holding(model):  # a new version may take over meanwhile
            if not layout.is_sized:
                layout = ticket.layout = await self.layouts.with_output_shapes(model, ticket.method, layout)
                self._ledger.admit(ticket, layout.input_bytes + layout.output_bytes + _OVERHEAD_BYTES)
            inputs = self._take_memory(ticket)[: layout.input_bytes]
            if callable(data):
                await data(inputs)
            elif data:  # NumPy lets go of the GIL as it copies
                pieces = [np.frombuffer(piece, np.uint8) for piece in data]
                await self.work_on(ticket, len(inputs), np.concatenate, pieces, 0, np.asarray(inputs))
            self._send(ticket, model)

    async def work_on(self, ticket: Ticket, size: int, function: Callable[..., _T], *arguments: Any) -> _T:
        """Calls a function that touches `size` bytes of a ticket's memory; in a thread, if that is much."""
        if size < _THREAD_BYTES:
            return function(*arguments)
        loop, work = asyncio.get_running_loop(), self._threads.submit(function, *arguments)
        ticket.users += 1
        work.add_done_callback(lambda _: loop.call_soon_threadsafe(self._stop_using, ticket))
        return await asyncio.wrap_future(work)

    def refuse(self, ticket: Ticket, error: Exception) -> None:
        """Ends a request that never reached the engine, with the error as its result."""
        known = as_service_error(error)
        # A short copy: the original's traceback leads to the request's bytes, and its text may quote them.
        known = type(known)(str(known)[:MAX_MESSAGE_BYTES])
        self._free_memory(ticket)
        self._ledger.release(ticket)
        self._outcomes.failed(ticket, known)
        ticket.result = Result(ticket.number, known)
        ticket.done()

    def answered(self, ticket: Ticket, size: int) -> None:
        """The result, even a refusal, has become a message of this size, which the client may never read."""
        self._free_memory(ticket)
        self._ledger.adjust(ticket, size)

    def close(self, ticket: Ticket) -> None:
        """Cancels the request, if it is still running. Its bytes are given back once nothing uses them."""
        if ticket.is_closed:
            return
        ticket.is_closed = True
        if not ticket.users:
            self._free_memory(ticket)
            self._ledger.release(ticket)
        elif ticket.number in self._in_engine:
            self._outcomes.failed(ticket, CancelledError())
            self._engines.cancel(ticket.number)
        ticket.caller = None  # which may lead back to the ticket, and to the request's bytes

    async def open_sequence(self, model: Model, feedback: Mapping[str, str] | None = None) -> int:
        """With `feedback`, its state is outputs that come back as inputs."""
        number, digest = next(self._numbers), model.id.digest
        call = ("open_feedback", number, digest, feedback) if feedback else ("open_sequence", number, digest)
        try:
            with self._models.holding(model):
                await self._engines.ask(digest, *call, sequence=number)
        except BaseException:
            self.close_sequence(number)
            raise
        return number

    def close_sequence(self, number: int) -> None:
        self._engines.close_sequence(number)

    async def profile(self, model: Model, method: str, batch_size: int, shapes: Shapes) -> Profile:
        self.check_running()
        digest = model.id.digest
        with self._models.holding(model):
            profile: Profile = await self._engines.ask(digest, "profile", digest, method, batch_size, shapes)
        return profile

    def _take_memory(self, ticket: Ticket) -> memoryview:
        size = ticket.layout.input_bytes + ticket.layout.output_bytes
        start = ticket.start = self._arena.take(size)
        memory = ticket.memory = self._arena.memory[start : start + size]
        return memory

    def _free_memory(self, ticket: Ticket) -> None:
        if ticket.memory is not None:
            self._arena.give_back(ticket.start, len(ticket.memory))
            ticket.memory = None

    def _stop_using(self, ticket: Ticket) -> None:
        ticket.users -= 1
        if ticket.is_closed and not ticket.users:
            self._free_memory(ticket)
            self._ledger.release(ticket)

    def _send(self, ticket: Ticket, model: Model) -> None:
        # Like requests follow each other, and describing one anew would cost more than the rest of its way.
        config = model.config
        kind = self._kinds.get(key := (model.id, ticket.method, ticket.layout, config.max_batch_size or 0))
        if kind is None:
            if len(self._kinds) >= _REMEMBERED_KINDS:
                self._kinds.clear()
            kind = self._kinds[key] = pickle.dumps(key)
        deadline = math.inf if ticket.timeout is None else ticket.arrived + ticket.timeout
        priority = ticket.priority or config.default_priority or math.inf
        details = kind, ticket.start, ticket.arrived, deadline, ticket.push_constants, priority
        ticket.users += 1
        self._in_engine[ticket.number] = ticket
        self._engines.submit(
            Submission(
                ticket.number, model.id.digest, ticket.layout.rows, ticket.sequence, details, ticket.home
            )
        )

    def _receive(self, result: Result) -> None:
        ticket = self._in_engine.pop(result.ticket)
        self._stop_using(ticket)
        if ticket.is_closed:
            return
        ticket.result = result
        if result.error:
            self.answered(ticket, _OVERHEAD_BYTES)
            self._outcomes.failed(ticket, result.error)
        else:
            self._outcomes.succeeded(ticket, result)
        ticket.done()


def _fill(memory: memoryview, pieces: Sequence[bytes | memoryview]) -> None:
    end = 0
    for piece in pieces:
        start, end = end, end + len(piece)
        memory[start:end] = piece
