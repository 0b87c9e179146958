"""Counts and logs how each request ended."""

import asyncio
import logging
import time

from vgfserve.runtime import DeviceError, WorkloadError
from vgfserve.serving.errors import ServingError
from vgfserve.serving.metrics import UNKNOWN, Metrics
from vgfserve.serving.model import Model
from vgfserve.serving.request import Request

log = logging.getLogger(__name__)

_FAILURES_LOGGED_A_SECOND = 20  # under overload, logging every refusal would add to the load


class Outcomes:
    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._logs_all = log.isEnabledFor(logging.DEBUG)
        self._second = 0
        self._failures_this_second = 0

    def ran(self, model: Model, rows: int, seconds: float) -> None:
        self._metrics.busy_seconds += seconds
        model.series.batch_rows.observe(rows)
        model.series.gpu_seconds.observe(seconds)
        usage = model.usage
        usage.executions += 1
        usage.last_used = time.time()
        totals = usage.batches.setdefault(rows, [0, 0.0])
        totals[0] += 1
        totals[1] += seconds

    def succeeded(self, request: Request) -> None:
        series, usage = request.model.series, request.model.usage
        series.successes += 1
        series.queue_seconds.observe(request.queue_seconds)
        series.total_seconds.observe(request.total_seconds)
        usage.successes += 1
        usage.rows += request.rows_done
        usage.success_seconds += request.total_seconds
        usage.queue_seconds += request.queue_seconds
        usage.gpu_seconds += request.gpu_seconds
        if self._logs_all:
            fields = {"batch_size": request.batch_rows, "ms": round(request.total_seconds * 1000, 3)}
            log.debug("request done", extra=_identify(request.model, request.id) | fields)

    def failed(self, model: Model | None, error: BaseException, request_id: object, arrived: float) -> None:
        now = time.monotonic()
        (model.series if model else self._metrics.series[UNKNOWN]).failures[type(error)] += 1
        if model:
            model.usage.failures += 1
            model.usage.failure_seconds += now - arrived
        if isinstance(error, asyncio.CancelledError):
            log.debug("request cancelled", extra=_identify(model, request_id))
            return
        if int(now) != self._second:
            self._second, self._failures_this_second = int(now), 0
        self._failures_this_second += 1
        if self._failures_this_second <= _FAILURES_LOGGED_A_SECOND or self._logs_all:
            expected = isinstance(error, ServingError | WorkloadError | DeviceError)
            log.warning(
                "request failed",
                extra=_identify(model, request_id) | {"error": str(error)},
                exc_info=None if expected else error,
            )


def _identify(model: Model | None, request_id: object) -> dict[str, object]:
    # A stream passes a pair, so that no text is built for a request that is never logged.
    text = "/".join(map(str, request_id)) if isinstance(request_id, tuple) else str(request_id)
    return {"request_id": text, "model": str(model or "")}
