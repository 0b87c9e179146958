"""Counts, logs and traces how each request ended."""

import logging
import time
from typing import TYPE_CHECKING

from vgfserve.errors import Code, ServiceError
from vgfserve.frontend.caller import identify
from vgfserve.frontend.ticket import Ticket
from vgfserve.protocol.counts import Counts
from vgfserve.protocol.logs import Throttle
from vgfserve.protocol.requests import Result
from vgfserve.protocol.trace_settings import read_trace_settings

if TYPE_CHECKING:
    from vgfserve.frontend.tracing import Tracing

log = logging.getLogger(__name__)

_FAILURES_LOGGED_A_SECOND = 20  # under overload, logging every refusal would add to the load


class Outcomes:
    def __init__(self, counts: Counts, front_ends: int) -> None:
        self._counts = counts
        self._throttle = Throttle(max(_FAILURES_LOGGED_A_SECOND // front_ends, 1), _log_left_out)
        self._logs_all = log.isEnabledFor(logging.DEBUG)
        self._tracing = _start_tracing()

    def succeeded(self, ticket: Ticket, result: Result) -> None:
        self._counts[ticket.model.id if ticket.model else None].succeeded(ticket.layout.rows, result)
        if self._tracing:
            self._tracing.record(ticket, _request_id(ticket), result)
        if self._logs_all:
            fields = {"batch_size": result.batch_rows, "ms": round(result.total_seconds * 1000, 3)}
            log.debug("request done", extra=_identify(ticket) | fields)

    def failed(self, ticket: Ticket, error: ServiceError) -> None:
        now = time.monotonic()
        self._counts[ticket.model.id if ticket.model else None].failed(error.code, now - ticket.arrived)
        trace_id = self._tracing and self._tracing.record(ticket, _request_id(ticket), Result(0, error))
        if error.code is Code.CANCELLED:
            log.debug("request cancelled", extra=_identify(ticket))
            return
        if self._logs_all or self._throttle.admits():
            fields = {"status": error.code.name, "error": str(error)}
            if trace_id:
                fields["trace_id"] = trace_id
            log.warning("request failed", extra=_identify(ticket) | fields)

    def refused(self, code: Code) -> None:
        """Counts a call whose token did not allow it: UNAUTHENTICATED or PERMISSION_DENIED."""
        self._counts[None].refusals[code] += 1

    async def close(self) -> None:
        """As the front end stops."""
        self._throttle.flush()
        if self._tracing:
            await self._tracing.close()


def _start_tracing() -> "Tracing | None":
    if endpoint := read_trace_settings().endpoint:
        try:
            from vgfserve.frontend.tracing import Tracing

            return Tracing(endpoint)
        except Exception as error:  # the library refuses a bad setting in many ways
            log.warning("tracing has a problem", extra={"error": f"traces are off: {error}"})
    return None


def _log_left_out(count: int) -> None:
    log.warning("more requests failed than are logged", extra={"left_out": count})


def _identify(ticket: Ticket) -> dict[str, object]:
    model = str(ticket.model.id) if ticket.model else ""
    return {"request_id": _request_id(ticket), "model": model} | identify(ticket.caller)


def _request_id(ticket: Ticket) -> str:
    # A stream passes a pair, so that no text is built for a request that is never logged.
    return "/".join(map(str, ticket.id)) if isinstance(ticket.id, tuple) else str(ticket.id)
