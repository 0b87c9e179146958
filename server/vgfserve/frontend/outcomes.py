"""Counts and logs how each request ended."""

import logging
import time

from vgfserve.errors import Code, ServiceError
from vgfserve.protocol.counts import Counts
from vgfserve.protocol.models import ModelId
from vgfserve.protocol.requests import Result

log = logging.getLogger(__name__)

_FAILURES_LOGGED_A_SECOND = 20  # under overload, logging every refusal would add to the load


class Outcomes:
    def __init__(self, counts: Counts, front_ends: int) -> None:
        self._counts = counts
        self._most_logged = max(_FAILURES_LOGGED_A_SECOND // front_ends, 1)
        self._logs_all = log.isEnabledFor(logging.DEBUG)
        self._second = 0
        self._failures_this_second = 0

    def succeeded(self, model: ModelId, request_id: object, rows: int, result: Result) -> None:
        self._counts[model].succeeded(rows, result)
        if self._logs_all:
            fields = {"batch_size": result.batch_rows, "ms": round(result.total_seconds * 1000, 3)}
            log.debug("request done", extra=_identify(model, request_id) | fields)

    def failed(self, model: ModelId | None, request_id: object, error: ServiceError, arrived: float) -> None:
        now = time.monotonic()
        self._counts[model].failed(error.code, now - arrived)
        if error.code is Code.CANCELLED:
            log.debug("request cancelled", extra=_identify(model, request_id))
            return
        if int(now) != self._second:
            self._second, self._failures_this_second = int(now), 0
        self._failures_this_second += 1
        if self._failures_this_second <= self._most_logged or self._logs_all:
            log.warning("request failed", extra=_identify(model, request_id) | {"error": str(error)})


def _identify(model: ModelId | None, request_id: object) -> dict[str, object]:
    # A stream passes a pair, so that no text is built for a request that is never logged.
    text = "/".join(map(str, request_id)) if isinstance(request_id, tuple) else str(request_id)
    return {"request_id": text, "model": str(model or "")}
