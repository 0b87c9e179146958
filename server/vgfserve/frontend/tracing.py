"""Makes a request's OpenTelemetry spans once it has ended, from the times that it was given anyway.

It needs the traces extra, so it is imported only where traces are asked for.
"""

import asyncio
import logging
import math
import time
from collections import defaultdict
from urllib.parse import urlsplit

import grpc
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import SpanKind, StatusCode, format_trace_id, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from vgfserve import __version__
from vgfserve.frontend.caller import identify
from vgfserve.frontend.ticket import Ticket
from vgfserve.protocol.listener import Address
from vgfserve.protocol.logs import as_text
from vgfserve.protocol.requests import Result
from vgfserve.protocol.trace_settings import otlp_variable

log = logging.getLogger(__name__)

_FLUSH_SECONDS = 1.0
_QUIET_SECONDS = 60.0
_NO_PARENT = Context()


class Tracing:
    """Spans wait in a bounded queue for a thread that sends them, so no request waits for the collector."""

    def __init__(self, endpoint: str) -> None:
        _take_over_logs()
        ours = Resource({"service.name": "vgf-serve", "service.version": __version__})
        resource = Resource.create(ours.merge(OTELResourceDetector().detect()).attributes)
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(_exporter(endpoint)))
        self._tracer = self._provider.get_tracer("vgfserve", __version__)
        self._propagator = TraceContextTextMapPropagator()

    def record(self, ticket: Ticket, request_id: str, result: Result) -> str:
        """Returns the trace's id, unless nobody else will ever know it."""
        parent, now = self._parent_of(ticket), time.time_ns()
        arrived = now - _nanoseconds(time.monotonic() - ticket.arrived)
        span = self._tracer.start_span("infer", parent, SpanKind.SERVER, start_time=arrived)
        if span.is_recording():
            span.set_attributes(_attributes(ticket, request_id, result))
            if result.error:
                span.set_status(StatusCode.ERROR, as_text(result.error))
            else:
                inside = set_span_in_context(span, _NO_PARENT)
                for name, start, end in _steps(result):
                    step = self._tracer.start_span(name, inside, start_time=arrived + _nanoseconds(start))
                    step.end(arrived + _nanoseconds(end))
            span.end(now)
        elif not parent:
            return ""
        return format_trace_id(span.get_span_context().trace_id)

    async def close(self) -> None:
        """Sends what it can. The library's own timeouts are far longer than a front end has to stop."""
        flushing = asyncio.create_task(asyncio.to_thread(self._provider.force_flush))
        await asyncio.wait([flushing], timeout=_FLUSH_SECONDS)

    def _parent_of(self, ticket: Ticket) -> Context:
        headers: dict[str, list[str]] = {}
        for name, value in (ticket.caller and ticket.caller.invocation_metadata()) or ():
            if name in ("traceparent", "tracestate"):
                headers.setdefault(name, []).append(value)
        return self._propagator.extract(headers, _NO_PARENT) if headers else _NO_PARENT


def _steps(result: Result) -> list[tuple[str, float, float]]:
    """Each one's start and end, in seconds since the request arrived."""
    queued, total = result.queue_seconds, result.total_seconds
    # A batch that has been formed may still wait behind another, so its time is counted back from the end.
    steps = [("queue", 0.0, queued), ("device", max(total - result.gpu_seconds, queued), total)]
    return [("load", 0.0, result.load_seconds), *steps] if result.load_seconds else steps


def _attributes(ticket: Ticket, request_id: str, result: Result) -> dict[str, str | int]:
    found: dict[str, str | int] = {
        f"vgf.{key}": as_text(value) for key, value in identify(ticket.caller).items()
    }
    found |= {"vgf.request_id": as_text(request_id), "vgf.method": as_text(ticket.method)}
    if ticket.model:
        name, version, digest = ticket.model.id
        found |= {"vgf.model": name, "vgf.version": version, "vgf.digest": digest}
    if result.error:
        found["vgf.status"] = result.error.code.name
    else:
        found |= {"vgf.status": "OK", "vgf.rows": ticket.layout.rows, "vgf.batch_size": result.batch_rows}
    return {key: value for key, value in found.items() if value}


def _nanoseconds(seconds: float) -> int:
    return int(seconds * 1e9)


def _exporter(endpoint: str) -> OTLPSpanExporter:
    host = urlsplit(endpoint if "//" in endpoint else f"//{endpoint}").hostname or ""
    options = (("grpc.enable_http_proxy", int(not Address(host, 0).is_loopback)),)
    # The standard has the value "none", which the library refuses.
    is_plain = otlp_variable("COMPRESSION").lower() in ("", "none")
    return OTLPSpanExporter(
        endpoint,
        compression=grpc.Compression.NoCompression if is_plain else None,
        channel_options=options,  # type: ignore[arg-type]
    )


def _take_over_logs() -> None:
    library = logging.getLogger("opentelemetry")
    library.propagate = False
    library.addHandler(_Complaints())
    # This one warns of each malformed `tracestate`, which is the caller's affair.
    logging.getLogger("opentelemetry.trace").setLevel(logging.ERROR)


class _Complaints(logging.Handler):
    """Passes on one a minute from each part of the library, which would report every try to send."""

    def __init__(self) -> None:
        super().__init__()
        self._quiet_until: dict[str, float] = defaultdict(lambda: -math.inf)

    def emit(self, record: logging.LogRecord) -> None:
        if (now := time.monotonic()) >= self._quiet_until[record.name]:
            self._quiet_until[record.name] = now + _QUIET_SECONDS
            log.warning("tracing has a problem", extra={"error": record.getMessage()})
