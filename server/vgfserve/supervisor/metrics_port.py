"""The metrics port: the probes, and the way to the metrics.

Each request has a thread of its own, so a probe waits for no scrape. Both ask the event loop for their
answer, so neither passes while that is stuck.
"""

import asyncio
import logging
import threading
from collections.abc import Callable, Coroutine, Iterable, Mapping
from functools import partial
from http import HTTPStatus
from socketserver import ThreadingMixIn
from typing import Any, TypeVar
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer
from wsgiref.types import StartResponse, WSGIEnvironment

from prometheus_client import CollectorRegistry, make_wsgi_app

from vgfserve.protocol.listener import Address
from vgfserve.supervisor.metrics import Snapshot, SnapshotCollector

log = logging.getLogger(__name__)

_T = TypeVar("_T")

_PROBE_SECONDS = 2.0
_SCRAPE_SECONDS = 10.0


def open_metrics_port(
    address: Address,
    take_snapshot: Callable[[], Coroutine[Any, Any, Snapshot]],
    probes: Mapping[str, Callable[[], str]],
) -> int:
    """Call on the event loop. A probe gives the reason why it fails, if it does. Returns the port."""
    server = _Server(address)
    server.set_app(_Application(take_snapshot, probes))
    threading.Thread(target=server.serve_forever, name="vgf-metrics", daemon=True).start()
    return server.server_port


class _Application:
    def __init__(
        self,
        take_snapshot: Callable[[], Coroutine[Any, Any, Snapshot]],
        probes: Mapping[str, Callable[[], str]],
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._probes = probes
        registry = CollectorRegistry()
        registry.register(SnapshotCollector(lambda: self._ask(take_snapshot(), _SCRAPE_SECONDS)))
        self._metrics = make_wsgi_app(registry)

    def __call__(self, request: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        name = request["PATH_INFO"].removeprefix("/").rstrip("/")
        answer = partial(_answer, request, respond)
        try:
            if name in ("", "metrics"):
                return self._metrics(request, respond)  # type: ignore[no-any-return]
            if name not in self._probes:
                return answer(HTTPStatus.NOT_FOUND, "the paths are /metrics, /live and /ready")
            if request["REQUEST_METHOD"] not in ("GET", "HEAD"):
                return answer(HTTPStatus.METHOD_NOT_ALLOWED, "use GET or HEAD", ("Allow", "GET, HEAD"))
            problem = self._ask(self._probe(name), _PROBE_SECONDS)
        except TimeoutError:
            problem = "the supervisor does not answer"
        return answer(HTTPStatus.SERVICE_UNAVAILABLE if problem else HTTPStatus.OK, problem or name)

    async def _probe(self, name: str) -> str:
        return self._probes[name]()

    def _ask(self, question: Coroutine[Any, Any, _T], seconds: float) -> _T:
        return asyncio.run_coroutine_threadsafe(question, self._loop).result(seconds)


def _answer(
    request: WSGIEnvironment, respond: StartResponse, status: HTTPStatus, text: str, *headers: tuple[str, str]
) -> Iterable[bytes]:
    body = f"{' '.join(text.split())}\n".encode(errors="replace")
    respond(
        f"{status.value} {status.phrase}",
        [("Content-Type", "text/plain; charset=utf-8"), ("Content-Length", str(len(body))), *headers],
    )
    return [] if request["REQUEST_METHOD"] == "HEAD" else [body]


class _Handler(WSGIRequestHandler):
    timeout = 30  # seconds for which a silent client may keep a thread

    def log_message(self, *_: object, **__: object) -> None:
        """Probes would fill the log."""


class _Server(ThreadingMixIn, WSGIServer):
    """prometheus_client's own starts with the metrics on every path, where an early probe would pass."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, address: Address) -> None:
        self.address_family, found = address.resolve()[0]
        super().__init__((str(found[0]), address.port), _Handler)

    def handle_error(self, *_: object, **__: object) -> None:
        log.debug("a connection to the metrics port failed", exc_info=True)
