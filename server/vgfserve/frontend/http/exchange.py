"""One HTTP request and its answer: who asks, how an error looks, and what is compressed."""

import asyncio
import json
import zlib
from collections.abc import Iterator, Mapping

from aiohttp import HttpVersion11, web

from vgfserve.errors import Code, InvalidRequestError, ServiceError, TooLargeError, as_service_error
from vgfserve.frontend.status import status_of

# With no charset, or KServe's client would not show an error's text.
JSON = "application/json"
WINDOW_BITS = {"gzip": 16 + zlib.MAX_WBITS, "deflate": zlib.MAX_WBITS}  # by coding

_STATUSES = {
    Code.CANCELLED: 400,
    Code.INVALID_ARGUMENT: 400,
    Code.FAILED_PRECONDITION: 400,
    Code.UNAUTHENTICATED: 401,
    Code.PERMISSION_DENIED: 403,
    Code.NOT_FOUND: 404,
    Code.RESOURCE_EXHAUSTED: 429,
    Code.INTERNAL: 500,
    Code.DATA_LOSS: 500,
    Code.UNAVAILABLE: 503,
    Code.DEADLINE_EXCEEDED: 504,
}
_LEAST_COMPRESSED_BYTES = 1024
_MOST_COMPRESSED_BYTES = 32 << 20  # tritonclient inflates no more
_THREAD_BYTES = 16 << 10
_WRITE_BYTES = 1 << 20
_WRITE_SECONDS = 30  # for each of those. A client that stops reading must give back its answer's bytes
_MAX_SEQUENCES = 256


class HttpError(InvalidRequestError):
    """A fault for which HTTP has a status of its own."""

    def __init__(self, message: str, status: int = 400, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.headers = status, headers or {}


class StalledError(InvalidRequestError):
    """The request's body has stopped coming."""


def describe_error(error: Exception) -> tuple[int, bytes, dict[str, str]]:
    """The status, body and headers that answer it."""
    known: ServiceError = as_service_error(error)
    status, headers = {StalledError: 408, TooLargeError: 413}.get(type(known), _STATUSES[known.code]), {}
    if isinstance(known, HttpError):
        status, headers = known.status, dict(known.headers)
    if status == 401:
        headers["WWW-Authenticate"] = "Bearer"
    return status, json.dumps({"error": status_of(known)[1]}).encode(), headers | {"Content-Type": JSON}


class Exchange:
    """It stands in for a gRPC call's context, so KServe's calls log and audit alike on both transports."""

    def __init__(self, request: web.BaseRequest, sequences: set[int], *, should_move: bool) -> None:
        """`sequences` are open on its connection. With `should_move`, its client is to connect anew."""
        self.request = request
        self.awaits_leave = (  # to send its body
            request.headers.get("Expect", "").lower() == "100-continue" and request.version >= HttpVersion11
        )
        self._sequences = sequences
        self._should_move = should_move
        self.response: web.StreamResponse | None = None  # once the answer has begun
        self._peer = request.transport and request.transport.get_extra_info("peername")

    def peer(self) -> str:
        return describe_peer(self._peer)

    def invocation_metadata(self) -> Iterator[tuple[str, str]]:
        return ((name.lower(), value) for name, value in self.request.headers.items())

    def note_step(self, sequence: int, *, ends: bool) -> None:
        if ends:
            self._sequences.discard(sequence)
        elif len(self._sequences) < _MAX_SEQUENCES:  # those that end on other connections stay here
            self._sequences.add(sequence)

    async def answer(self, body: bytes, headers: Mapping[str, str], status: int = 200) -> None:
        """Returns once the socket has taken nearly all of it."""
        headers = dict(headers)
        if coding := self._coding(body, headers):
            arguments = body, 1, WINDOW_BITS[coding]
            is_small = len(body) < _THREAD_BYTES
            body = (
                zlib.compress(*arguments) if is_small else await asyncio.to_thread(zlib.compress, *arguments)
            )
            headers |= {"Content-Encoding": coding, "Vary": "Accept-Encoding"}
        request_id = self.request.headers.get("X-Request-Id", "")
        if request_id and request_id.isascii() and request_id.isprintable():
            headers["X-Request-Id"] = request_id
        is_whole = len(body) <= _WRITE_BYTES or self.request.method == "HEAD"
        response: web.StreamResponse
        if is_whole:  # then head and body take one write
            self.response = response = web.Response(body=body, status=status, headers=headers)
        else:
            self.response = response = web.StreamResponse(status=status, headers=headers)
            response.content_length = len(body)
        # A new connection might reach another replica, which lacks the sequences. And a body that has not
        # come could not be told from the next request.
        if (self._should_move and not self._sequences) or self.awaits_leave or status == 408:
            response.force_close()
        try:
            async with asyncio.timeout(_WRITE_SECONDS) as limit:
                await response.prepare(self.request)
                for start in () if is_whole else range(0, len(body), _WRITE_BYTES):
                    await response.write(memoryview(body)[start : start + _WRITE_BYTES])
                    limit.reschedule(asyncio.get_running_loop().time() + _WRITE_SECONDS)
                await response.write_eof()
        except TimeoutError:
            if self.request.transport:
                self.request.transport.abort()
        if isinstance(response, web.Response):
            response.body = None  # an idle connection keeps its last response

    def _coding(self, body: bytes, headers: Mapping[str, str]) -> str:
        """A client that names one coding wants it. A list is a library's default, and suits long text."""
        offers = self.request.headers.get("Accept-Encoding")
        if not offers or not 0 < len(body) <= _MOST_COMPRESSED_BYTES:
            return ""
        accepted = []
        for offer in offers.lower().replace(" ", "").split(","):
            coding, _, weight = offer.partition(";q=")
            if not weight or weight.strip("0."):
                accepted.append(coding)
        is_long_text = headers["Content-Type"] == JSON and len(body) >= _LEAST_COMPRESSED_BYTES
        known = [coding for coding in accepted if coding in WINDOW_BITS]
        return known[0] if known and (len(accepted) == 1 or is_long_text) else ""


def describe_peer(address: object) -> str:
    match address:
        case (str(host), port, *_):
            return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    return ""
