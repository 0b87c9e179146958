"""The one way from any protocol to the engine: admits a request, submits it, and accounts for how it ends."""

import math
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from itertools import count
from typing import TypeAlias

from vgfserve.errors import CancelledError, ServiceError, UnavailableError, as_service_error
from vgfserve.frontend.layouts import Layouts
from vgfserve.frontend.ledger import Ledger
from vgfserve.frontend.outcomes import Outcomes
from vgfserve.frontend.status import MAX_MESSAGE_BYTES
from vgfserve.protocol.control import Control
from vgfserve.protocol.engine import Engine
from vgfserve.protocol.models import RUN, Model
from vgfserve.protocol.requests import Layout, Request, Result
from vgfserve.protocol.tensors import Payload

# Each input's bytes; or, if they must first be read or converted, a function that does that.
Data: TypeAlias = Sequence[Payload] | Callable[[], Awaitable[Sequence[Payload]]]

_OVERHEAD_BYTES = 1024  # so that tiny requests cannot queue without bound


class Ticket:
    """One request, from its arrival until its answer has been written or its client has left.

    Its protocol fills in the fields as it learns them. `done` is called once there is a `result`.
    """

    __slots__ = (
        "arrived",
        "done",
        "id",
        "layout",
        "method",
        "model",
        "number",
        "push_constants",
        "result",
        "sequence",
        "timeout",
    )

    layout: Layout

    def __init__(self, number: int, done: Callable[[], object]) -> None:
        self.number = number
        self.done = done
        self.arrived = time.monotonic()
        self.id: object = ""  # for logs
        self.model: Model | None = None
        self.method = RUN
        self.timeout: float | None = None
        self.push_constants: Mapping[int, bytes] | None = None
        self.sequence = 0
        self.result: Result | None = None


class Intake:
    """Belongs to the event loop. Each ticket that is opened must be closed."""

    def __init__(self, engine: Engine, control: Control) -> None:
        self.layouts = Layouts(engine, control.settings)
        self.refusal: str | None = None  # why nothing more is taken
        self._engine = engine
        self._models = control.models
        self._ledger = Ledger(control.settings.max_queued_bytes)
        self._outcomes = Outcomes(control.statistics)
        self._numbers = count(1)
        self._in_engine: dict[int, Ticket] = {}
        engine.deliver_to(self._receive)

    @property
    def queued_bytes(self) -> int:
        return self._ledger.used

    def check_running(self) -> None:
        if self.refusal:
            raise UnavailableError(self.refusal)

    def open(self, done: Callable[[], object] = lambda: None) -> Ticket:
        return Ticket(next(self._numbers), done)

    async def submit(self, ticket: Ticket, data: Data) -> None:
        """For a ticket with a model and a layout. If this raises, `refuse` the ticket.

        Room for both inputs and outputs is taken first, so whatever is queued can be answered.
        """
        model, layout = ticket.model, ticket.layout
        assert model
        if self.refusal and not ticket.sequence:  # a sequence's stream decides how long it outlasts a drain
            raise UnavailableError(self.refusal)
        self._ledger.admit(ticket, layout.input_bytes + layout.output_bytes + _OVERHEAD_BYTES)
        if layout.is_sized and not callable(data):
            self._send(ticket, model, data)
            return
        with self._models.holding(model):  # a new version may take over meanwhile
            if not layout.is_sized:
                ticket.layout = await self.layouts.with_output_sizes(model, ticket.method, layout)
                self._ledger.admit(
                    ticket, ticket.layout.input_bytes + ticket.layout.output_bytes + _OVERHEAD_BYTES
                )
            self._send(ticket, model, await data() if callable(data) else data)

    def refuse(self, ticket: Ticket, error: Exception) -> None:
        """Ends a request that never reached the engine, with the error as its result."""
        known = as_service_error(error)
        # A short copy: the original's traceback leads to the request's bytes, and its text may quote them.
        known = type(known)(str(known)[:MAX_MESSAGE_BYTES])
        self._ledger.release(ticket)
        self._count_failure(ticket, known)
        ticket.result = Result(ticket.number, known)
        ticket.done()

    def take_result(self, ticket: Ticket) -> Result:
        """For a protocol that copies the outputs into its answer. The ticket then lets go of them."""
        result, ticket.result = ticket.result, None
        assert result
        return result

    def answered(self, ticket: Ticket, size: int) -> None:
        """The result, even a refusal, has become a message of this size, which the client may never read."""
        self._ledger.adjust(ticket, size)

    def close(self, ticket: Ticket) -> None:
        """Cancels the request, if it is still running, and gives back its bytes."""
        if self._in_engine.pop(ticket.number, None):
            self._engine.cancel(ticket.number)
            self._count_failure(ticket, CancelledError())
        self._ledger.release(ticket)

    async def open_sequence(self, model: Model) -> int:
        number = next(self._numbers)
        try:
            with self._models.holding(model):
                await self._engine.open_sequence(number, model.id.digest)
        except BaseException:
            self.close_sequence(number)
            raise
        return number

    def open_feedback(self, model: Model, feedback: Mapping[str, str]) -> int:
        number = next(self._numbers)
        self._engine.open_feedback(number, model.id.digest, feedback)
        return number

    def close_sequence(self, number: int) -> None:
        self._engine.close_sequence(number)

    def _send(self, ticket: Ticket, model: Model, data: Sequence[Payload]) -> None:
        deadline = math.inf if ticket.timeout is None else ticket.arrived + ticket.timeout
        self._in_engine[ticket.number] = ticket
        self._engine.submit(
            Request(
                ticket.number,
                model.id,
                ticket.layout,
                data,
                ticket.arrived,
                deadline,
                ticket.push_constants,
                ticket.method,
                ticket.sequence,
            )
        )

    def _receive(self, result: Result) -> None:
        # A result may cross its request's cancellation.
        if ticket := self._in_engine.pop(result.ticket, None):
            ticket.result = result
            if result.error:
                self._ledger.adjust(ticket, _OVERHEAD_BYTES)
                self._count_failure(ticket, result.error)
            elif ticket.model:
                self._outcomes.succeeded(ticket.model.id, ticket.id, ticket.layout.rows, result)
            ticket.done()

    def _count_failure(self, ticket: Ticket, error: ServiceError) -> None:
        self._outcomes.failed(ticket.model.id if ticket.model else None, ticket.id, error, ticket.arrived)
