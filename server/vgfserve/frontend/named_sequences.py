"""Sequences that clients name, as Triton's do. Their engine keeps them, so any front end can serve them."""

import asyncio
import time
from collections.abc import Awaitable
from typing import NamedTuple
from weakref import WeakValueDictionary

from vgfserve.errors import InvalidRequestError, NotFoundError
from vgfserve.frontend.control import Models
from vgfserve.frontend.engines import Engines
from vgfserve.frontend.intake import Intake
from vgfserve.frontend.streams import DRAIN_PAUSE_SECONDS
from vgfserve.frontend.ticket import Ticket
from vgfserve.protocol.models import Model
from vgfserve.protocol.settings import Settings


class Step(NamedTuple):
    """A request's place in a sequence."""

    name: str  # of the model, or its digest
    version: str  # empty for the bare name, which may come to mean another version
    id: int | str
    starts: bool
    ends: bool


class NamedSequences:
    def __init__(self, settings: Settings, engines: Engines, models: Models, intake: Intake) -> None:
        self._idle_seconds = settings.max_sequence_idle_seconds
        self._engines = engines
        self._models = models
        self._intake = intake
        self._turns = WeakValueDictionary[tuple[str, int | str], asyncio.Lock]()
        self._last_answered = -DRAIN_PAUSE_SECONDS

    @property
    def are_busy(self) -> bool:
        """Whether a drain should wait for their next requests."""
        return bool(self._turns) or time.monotonic() < self._last_answered + DRAIN_PAUSE_SECONDS

    def turn(self, step: Step) -> asyncio.Lock:
        """Take it as a request arrives, and hold it until that has run: clients need not wait."""
        return self._turns.setdefault((step.name, step.id), asyncio.Lock())

    async def join(self, ticket: Ticket, step: Step, finding: Awaitable[Model]) -> Model:
        """For a step that does not start. Returns the version on which its sequence started."""
        model, missing = None, ""
        try:
            model = ticket.model = await finding
        except NotFoundError as error:  # a sequence keeps its version, even once that is served no more
            missing = str(error)
        home, names = self._locate(model, step)
        sequence, original = await self._engines.ask_at(home, "find_named", names, model and model.id)
        found: Model | None = original or model
        if not found:
            raise NotFoundError(missing)
        if not sequence:
            raise InvalidRequestError(
                f"sequence {step.id!r} of model {step.name!r} is not open, so this "
                "request must specify the START flag (sequence_start). A sequence ends at its END flag, when "
                f"a request fails as it runs or is cancelled, and after {self._idle_seconds:g} s with no "
                "request (--max-sequence-idle-seconds)"
            )
        ticket.home, ticket.sequence = home, sequence
        return found

    async def start(self, ticket: Ticket, model: Model, step: Step) -> None:
        self._intake.check_running()
        home, names = self._locate(model, step)
        ticket.home, ticket.sequence = home, ticket.number
        with self._models.holding(model):
            await self._engines.ask_at(home, "start_named", names, ticket.sequence, model)

    async def leave(self, ticket: Ticket, *, ends: bool) -> None:
        """Before the answer, so that the client's next request, at any front end, finds it as it should."""
        self._last_answered = time.monotonic()
        if ends and ticket.home is not None:
            self._engines.tell_at(ticket.home, "close_sequence", ticket.sequence)
            await self._engines.caught_up()

    def _locate(self, model: Model | None, step: Step) -> tuple[int, list[object]]:
        """An id belongs to a version. Under the bare name it is also found once another has taken over."""
        versions = dict.fromkeys([step.version, str(model.id.version) if model else step.version])
        return self._engines.home_of(f"{step.name} {step.id}"), [
            (step.name, each, step.id) for each in versions
        ]
