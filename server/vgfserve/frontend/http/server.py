"""Takes HTTP connections, with or without TLS."""

import asyncio
import errno
import logging
import socket
import ssl
import time
from contextlib import suppress
from functools import lru_cache, partial

from aiohttp import web

from vgfserve.errors import PreconditionError
from vgfserve.frontend.backend import Backend
from vgfserve.frontend.kserve import KServe
from vgfserve.protocol.listener import Address, Certificates, Listener
from vgfserve.protocol.logs import Throttle

from .exchange import Exchange, HttpError, describe_error, describe_peer
from .handler import Handler

log = logging.getLogger(__name__)

_TLS_HANDSHAKE = b"\x16"
_GREETING_SECONDS = 30.0
_IDLE_SECONDS = 620.0  # longer than load balancers keep a connection, so that they close it and not we
_LAST_ANSWERS_SECONDS = 1.0
_BACKLOG = 1024
_PLAIN_TEXT = "this port speaks TLS, and the request came as plain text; use https://"

_tls_context = lru_cache(1)(Certificates.server_context)


class _Connection(web.RequestHandler):
    def __init__(self, manager: web.Server) -> None:
        # `Body` inflates, within the server's limits.
        super().__init__(
            manager,
            loop=asyncio.get_running_loop(),
            access_log=None,  # type: ignore[arg-type]
            auto_decompress=False,
            keepalive_timeout=_IDLE_SECONDS,
        )
        self.opened = time.monotonic()
        self.sequences: set[int] = set()

    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        """For what is not HTTP at all. aiohttp would answer in plain text, and log a traceback."""
        if status >= 500:
            return super().handle_error(request, status, exc, message)
        reason = " ".join(str(message).split())[:200]
        _, body, headers = describe_error(HttpError(f"the request is not valid HTTP/1.1: {reason}"))
        response = web.Response(body=body, status=status, headers=headers)
        response.force_close()
        return response


class HttpServer:
    """Make it on the event loop. It accepts by itself, so each connection gets the newest certificate."""

    def __init__(self, address: Address, listener: Listener, backend: Backend, kserve: KServe) -> None:
        self._address = address
        self._max_connection_seconds = listener.max_connection_seconds
        self._backend = backend
        self._handler = Handler(backend, kserve)
        self._loop = asyncio.get_running_loop()
        self._server = web.Server(self._handle, handler_cancellation=True)
        self._tasks: set[asyncio.Task[None]] = set()
        self._failures = Throttle(
            1, lambda count: log.warning("more TLS connections failed", extra={"left_out": count})
        )

    async def listen(self) -> None:
        for family, place in self._address.resolve():
            try:
                # The supervisor has made sure that the port is ours.
                listening = socket.create_server(
                    place,
                    family=family,
                    backlog=_BACKLOG,
                    reuse_port=self._backend.settings.front_ends > 1,
                    dualstack_ipv6=place[0] == "::",
                )
            except OSError as error:
                if error.errno == errno.EADDRINUSE:
                    raise PreconditionError(f"cannot listen on {self._address}: it is in use") from None
            else:  # as for gRPC, one of a name's addresses is enough
                listening.setblocking(False)
                self._keep(asyncio.create_task(self._accept(listening)))
        if not self._tasks:
            raise PreconditionError(f"cannot listen on {self._address}")

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await self._server.shutdown(_LAST_ANSWERS_SECONDS / 2)  # it waits that long twice

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        """Clients look for other replicas only when they reconnect."""
        connection = request.protocol
        assert isinstance(connection, _Connection)
        is_old = time.monotonic() - connection.opened > self._max_connection_seconds
        should_move = is_old or bool(self._backend.intake.refusal)
        return await self._handler.handle(Exchange(request, connection.sequences, should_move=should_move))

    async def _accept(self, listening: socket.socket) -> None:
        with listening:
            while True:
                try:
                    connection, peer = await self._loop.sock_accept(listening)
                except OSError:  # for lack of descriptors, which others will give back
                    await asyncio.sleep(0.1)
                else:
                    self._keep(asyncio.create_task(self._greet(connection, peer)))

    async def _greet(self, connection: socket.socket, peer: object) -> None:
        with connection:  # the transport takes the descriptor over, and this then closes nothing
            try:
                async with asyncio.timeout(_GREETING_SECONDS):
                    context = None
                    if self._backend.access.certificates:
                        first = await self._peek(connection)
                        if first != _TLS_HANDSHAKE:
                            return await self._refuse_plain_text(connection, peer) if first else None
                        context = _tls_context(self._backend.access.certificates)
                    taken = socket.socket(fileno=connection.detach())
                    await self._loop.connect_accepted_socket(
                        partial(_Connection, self._server), taken, ssl=context
                    )
            except ssl.SSLError as error:
                self._log_failure(peer, str(error))
            except OSError:
                pass  # it left, or said nothing

    async def _peek(self, connection: socket.socket) -> bytes:
        is_readable = asyncio.Event()
        self._loop.add_reader(connection.fileno(), is_readable.set)
        try:
            await is_readable.wait()
        finally:
            self._loop.remove_reader(connection.fileno())
        return connection.recv(1, socket.MSG_PEEK)

    async def _refuse_plain_text(self, connection: socket.socket, peer: object) -> None:
        self._log_failure(peer, _PLAIN_TEXT)
        _, body, headers = describe_error(HttpError(_PLAIN_TEXT))
        headers |= {"Content-Length": str(len(body)), "Connection": "close"}
        head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        await self._loop.sock_sendall(connection, f"HTTP/1.1 400 Bad Request\r\n{head}\r\n".encode() + body)
        connection.shutdown(socket.SHUT_WR)
        # Closing with its request unread would reset the connection, and lose the answer.
        with suppress(OSError):
            while await self._loop.sock_recv(connection, 1 << 16):
                await asyncio.sleep(0)

    def _log_failure(self, peer: object, reason: str) -> None:
        if self._failures.admits():
            log.warning("TLS connection failed", extra={"peer": describe_peer(peer), "error": reason})

    def _keep(self, task: "asyncio.Task[None]") -> None:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
